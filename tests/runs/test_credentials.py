"""Credentials reach no file of a run, no report and no error, and a run goes on with other ones."""

import json

import pytest
import yaml

import mmdata
from mmdata import DataError
from mmdata.config.credentials import without_secrets
from mmdata.report.inspection import inspect_source
from mmdata.report.page import write_page
from mmdata.report.survey import Scope
from mmdata.runs.export import export_run
from mmdata.runs.run_evaluation import evaluate_run
from tests.runs.support import save_smallest_model
from tests.samples import write_jsonl

ROW = {"input": "Two and two?", "output": "4"}
BUILDER = {"_component_": "mmdata.instruct_dataset"}


def files_with(text, folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert len(files) > 1
    return [file.name for file in files if text.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("given", "saved"),
    [
        ("s3://key:se/cr@et@bucket/rows.jsonl", "s3://bucket/rows.jsonl"),
        ("https://host:8080/a@b/rows.csv?X-Amz-Signature=secret", "https://host:8080/a@b/rows.csv?<hidden>"),
        ("https://host/rows.csv?secret", "https://host/rows.csv?<hidden>"),
        ("zip://rows.csv::ftp://me:secret@host/all.zip", "zip://rows.csv::ftp://host/all.zip"),
        ("abfs://box@account.net/rows.csv?sig=secret", "abfs://box@account.net/rows.csv?<hidden>"),
        ("s3://bucket/part-?.jsonl", None),
        ("https://host/rows.csv?raw=true", None),
        ("https://host/picture?id={id}", None),
        ("Answer as https://host/?style=short does.", None),
    ],
)
def test_a_url_loses_only_what_may_be_secret(given, saved):
    section = {"source": [given], "storage_options": {"key": "secret"}, "column_map": {"token": "word"}}
    assert without_secrets([section]) == [{"source": [saved or given], "column_map": {"token": "word"}}]


def test_a_run_holds_none_and_takes_other_ones(bucket, s3, storage_options, tmp_path):
    s3.pipe(f"{bucket}/rows.jsonl", json.dumps(ROW).encode())
    model, output = save_smallest_model(tmp_path / "model"), tmp_path / "out"

    def train(secret, *overrides):
        options = storage_options | {"secret": secret}
        rows = BUILDER | {"source": f"{bucket}/rows.jsonl", "storage_options": options}
        values = {
            "model": str(model),
            "transform": {"processor_kwargs": {"token": secret}},
            "model_kwargs": {"token": secret},
            "storage_options": options,
            "dataset": [rows],
            "eval_dataset": rows,
            "max_new_tokens": 1,
            "training": {"output_dir": str(output / "run"), "save_steps": 1, "disable_tqdm": True},
        }
        return mmdata.train(values, *overrides)

    train("hush-one", "training.max_steps=1")
    run = train("hush-two", "training.max_steps=2", "training.resume_from_checkpoint=true")
    scored, _ = evaluate_run(
        run.folder, [f"storage_options={json.dumps(storage_options | {'secret': 'hush-3'})}"]
    )
    assert scored.metrics["loss"] == pytest.approx(run.metrics["loss"])
    export_run(run.folder, output / "export")
    assert files_with("hush", output) == []


def test_eval_asks_for_a_url_whose_query_was_not_kept(tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [ROW | {"mesh": None}])
    section = BUILDER | {"source": str(rows), "mesh_dir": "memory://meshes?sig=hush"}
    values = {"model": str(save_smallest_model(tmp_path / "model")), "dataset": section, "max_new_tokens": 1}
    run = mmdata.train(values, f"training.output_dir={tmp_path / 'run'}", "training.max_steps=1")
    assert files_with("hush", tmp_path / "run") == []
    with pytest.raises(DataError, match=r"pass eval_dataset\.mesh_dir=URL"):
        evaluate_run(run.folder, [f"eval_dataset.source={rows}"])
    scored, _ = evaluate_run(run.folder, [f"eval_dataset.source={rows}", "eval_dataset.mesh_dir=null"])
    assert [each.expected for each in scored.predictions] == ["4"]


@pytest.mark.parametrize(
    "mistake",
    [
        {"storage_options": "key:hush"},
        {"storage_options": [{"secret": "hush"}]},
        {"dataset": BUILDER | {"source": "rows.jsonl", "storage_options": ["hush"]}},
        {"dataset": [["s3://key:hush@bucket/rows.jsonl"]]},
        {"dataset": "memory://rows.jsonl?sig=hush"},
        {"store": {"storage_options": {"secret": "hush"}}},
    ],
)
def test_an_error_about_a_config_shows_none(mistake):
    with pytest.raises(DataError) as caught:
        mmdata.train({"model": "unused", "dataset": BUILDER | {"source": "rows.jsonl"}} | mistake)
    assert (caught.value.code, "hush" in str(caught.value)) == ("bad_config", False)


@pytest.mark.parametrize(
    "override",
    [
        "storage_options.secret=*hush",
        "storage_options={secret: hush",
        "storage_options.secret=${hush}",
        "storage_options.secret:hush",
        "store=[s3://key:hush@bucket",
    ],
)
def test_an_error_about_an_override_shows_none(override):
    with pytest.raises(DataError) as caught:
        mmdata.train({"model": "unused", "dataset": BUILDER | {"source": "rows.jsonl"}}, override)
    assert (caught.value.code, "hush" in str(caught.value)) == ("bad_config", False)


def test_a_report_shows_none(tmp_path):
    rows, out = write_jsonl(tmp_path / "rows.jsonl", [ROW]), tmp_path / "out"
    out.mkdir()
    overrides = ["dataset.storage_options.secret=hush", "store=s3://key:hush@bucket/store"]
    report = inspect_source(rows, overrides, None, Scope())
    write_page(report, out / "page.html")
    (out / "report.json").write_text(json.dumps(report.to_json()))
    assert (report.ok, yaml.safe_load(report.proposal.config)["store"]) == (True, "s3://bucket/store")
    assert files_with("hush", out) == []
