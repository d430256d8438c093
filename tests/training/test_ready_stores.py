"""Training from a store alone: what it records, what is refused, and what the run knows."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from tokenizers.normalizers import Lowercase
from torch.utils.data import Subset
from transformers import AutoTokenizer, TrainerCallback

import mmdata
from mmdata import DataError, HuggingFaceTransform, PreparedDataset, StoreError, prepare
from mmdata.report.inspection import inspect_source
from mmdata.report.survey import Scope
from mmdata.report.terminal import report_lines
from mmdata.runs.prediction import predict_rows
from mmdata.runs.run_evaluation import evaluate_run
from mmdata.store.format.manifest import MANIFEST
from mmdata.transforms import Compose, Normalize, SamplePoints
from tests.families.vision_families import save
from tests.runs.support import BYTE_TEMPLATE, save_byte_model
from tests.samples import COLUMN_MAP, bytes_transform, strip, write_rows_with_media
from tests.training.support import assert_same_weights
from tests.watched_bucket import upload

STEPS = Compose([Normalize(), SamplePoints(5)])
NO_IMAGES = COLUMN_MAP | {"image": None}
PAIRS = [{"input": "Two and two?", "output": "4"}, {"input": "And three and three?", "output": "6"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the models "lm" and "vlm", and a store of each. The rows are gone."""
    folder = tmp_path_factory.mktemp("ready")
    rows = write_rows_with_media(folder / "data")
    prepare(
        meshes(HuggingFaceTransform(save_byte_model(folder / "lm"), mesh_tokens=4), rows), folder / "meshes"
    )
    settings = {"image_mean": [0.1, 0.2, 0.3], "token": "hf_made_up", "cache_dir": str(folder)}
    vision = HuggingFaceTransform(save("llava", folder / "vlm", stock=False), processor_kwargs=settings)
    prepare(mmdata.multimodal_instruct_dataset(vision, source=rows, column_map=COLUMN_MAP), folder / "images")
    shutil.rmtree(rows.parent)
    return folder


def meshes(transform, rows, **more):
    options = {"column_map": NO_IMAGES, "mesh_transform": STEPS, "new_system_prompt": "Be brief."} | more
    return mmdata.multimodal_instruct_dataset(transform, source=rows, **options)


def section(path, **more):
    return {"_component_": "mmdata.PreparedDataset", "path": str(path), **more}


def config(model, dataset, output, **more):
    training = {"output_dir": str(output), "max_steps": 1, "learning_rate": 0.01, "disable_tqdm": True}
    small = {"mesh_encoder": {"width": 8}, "lora": {"r": 2}, "max_new_tokens": 2}
    return {"model": str(model), "dataset": dataset, "training": training, **small, **more}


def inspected(values, tmp_path):
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(values))
    return inspect_source(file, (), None, Scope())


def refusal(values, tmp_path):
    """The reason that `train` gives before it reads weights, which `inspect` must give too."""
    model = shutil.copytree(values["model"], tmp_path / "no-weights", ignore=lambda *_: ["model.safetensors"])
    values = values | {"model": str(model)}
    with pytest.raises(DataError) as caught:
        mmdata.train(values)
    (problem,) = inspected(values, tmp_path).problems
    assert (problem.code, [each.reason for each in problem.rows]) == ("store_misfit", [caught.value.reason])
    return caught.value.reason


def edited(store, target, edit):
    """Copy a store, with the provenance that `edit` leaves."""
    manifest = PreparedDataset(shutil.copytree(store, target)).manifest
    edit(manifest.provenance)
    (target / MANIFEST).write_bytes(manifest.to_json())
    return target


def test_the_record_holds_no_secret_or_path_and_passes_through_wrappers(folder, tmp_path):
    text = (folder / "images" / MANIFEST).read_text()
    assert "hf_made_up" not in text
    assert str(folder) not in text
    (made,) = json.loads(text)["provenance"]["sources"]
    assert made["transform"]["model"] == "vlm"
    assert made["transform"]["settings"]["processor_kwargs"] == {"image_mean": [0.1, 0.2, 0.3]}

    inner, transform = PreparedDataset(folder / "meshes"), HuggingFaceTransform(folder / "lm", mesh_tokens=4)
    outer = prepare(
        mmdata.ConcatDataset([Subset(inner, [3]), Subset(inner, [3]), [inner[3]]]), tmp_path / "outer"
    )
    known, unknown = outer.manifest.provenance["sources"]
    assert ([known], unknown["transform"]) == (inner.manifest.provenance["sources"], None)
    stream = meshes(transform, write_rows_with_media(tmp_path / "data"), streaming=True)
    assert prepare(stream, tmp_path / "stream").manifest.provenance == inner.manifest.provenance


def test_a_system_message_is_recorded_if_the_rows_share_it(tmp_path):
    def recorded(*prompts):
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        rows = [{"messages": [{"role": "system", "content": each}, *turns]} for each in prompts]
        dataset = mmdata.SFTDataset(
            source=rows, message_transform=mmdata.OpenAIToMessages(), model_transform=bytes_transform
        )
        (source,) = prepare(dataset, tmp_path / "store").manifest.provenance["sources"]
        return source["transform"]["name"], source["system_prompt"]

    assert [recorded("A", "A"), recorded("A", "B")] == [("bytes_transform", "A"), ("bytes_transform", None)]


def test_a_run_from_a_store_equals_one_from_rows_in_every_command(folder, rows_file, tmp_path):
    moved = shutil.copytree(folder / "lm", tmp_path / "other-name")
    built = meshes(HuggingFaceTransform(moved, mesh_tokens=4), rows_file)
    of_rows = mmdata.train(config(moved, built, tmp_path / "rows"))
    wrapped = {"_component_": "mmdata.ConcatDataset", "datasets": [section(folder / "meshes")]}
    trained = mmdata.train(config(moved, wrapped, tmp_path / "run"))
    assert_same_weights(trained.folder, of_rows.folder)
    for run in (trained, mmdata.load_run(trained.folder)):
        assert (run.mesh_transform, run.system_prompt, run.transform.mesh_tokens) == (STEPS, "Be brief.", 4)

    with pytest.raises(DataError, match="a store holds no questions"):
        evaluate_run(trained.folder, [f"eval_dataset.source={rows_file}"])
    layout = {"_component_": "mmdata.multimodal_instruct_dataset", "column_map": NO_IMAGES}
    held_out = f"eval_dataset={json.dumps(layout | {'source': str(rows_file)})}"
    scored, _ = evaluate_run(trained.folder, [held_out])
    expected, _ = evaluate_run(of_rows.folder, [held_out])
    assert scored.metrics == expected.metrics
    predict_rows(trained.folder, str(rows_file), tmp_path / "a.jsonl", [f"dataset={json.dumps(layout)}"])
    answers = [json.loads(line)["generated"] for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert answers == [each.generated for each in expected.predictions]


def test_a_live_store_gives_the_run_its_processor_settings(folder, tmp_path):
    run = mmdata.train(config(folder / "vlm", PreparedDataset(folder / "images"), tmp_path / "run"))
    assert list(mmdata.load_run(run.folder).transform.processor.image_processor.image_mean) == [0.1, 0.2, 0.3]


def test_a_list_takes_the_settings_of_the_store_that_needs_them_and_packs_it(folder, tmp_path):
    text = mmdata.instruct_dataset(HuggingFaceTransform(folder / "lm", max_seq_len=40), source=PAIRS[:1])
    prepare(text, tmp_path / "text")
    both = [section(tmp_path / "text"), section(folder / "meshes")]
    run = mmdata.train(config(folder / "lm", both, tmp_path / "run"))
    assert (run.transform.mesh_tokens, run.transform.max_seq_len) == (4, None)
    report = inspected(config(folder / "lm", section(tmp_path / "text", packed=True), "run"), tmp_path)
    assert (report.problems, report.splits[0].tokens.packing.length) == ([], 40)


@pytest.mark.parametrize(
    ("model", "store", "transform", "difference"),
    [
        ("lm", "meshes", {"mesh_tokens": 3}, "mesh_tokens was 4 and is now 3"),
        ("lm", "meshes", {"template_kwargs": {"greeting": "Hi"}}, "template_kwargs was None"),
        ("lm", "meshes", {"max_seq_len": 30}, "its sample 4 has"),
        ("vlm", "meshes", {}, "another vocabulary"),
        ("lm", "images", {}, "the model reads only text"),
        (
            "vlm",
            "images",
            {"processor_kwargs": {"image_mean": [0.5, 0.5, 0.5]}},
            "image_mean was [0.1, 0.2, 0.3]",
        ),
    ],
)
def test_a_store_that_does_not_fit_is_refused(folder, tmp_path, model, store, transform, difference):
    values = config(folder / model, section(folder / store), tmp_path / "run", transform=transform)
    assert difference in refusal(values, tmp_path)


def test_only_what_shaped_the_samples_must_fit(folder, tmp_path):
    other = save_byte_model(tmp_path / "other", "Hello. " + BYTE_TEMPLATE)
    assert "another chat template" in refusal(
        config(other, section(folder / "meshes"), tmp_path / "run"), tmp_path
    )
    transform = HuggingFaceTransform(folder / "lm")
    prepare(mmdata.text_completion_dataset(transform, source=[{"text": "Plain."}]), tmp_path / "plain")
    assert inspected(config(other, section(tmp_path / "plain"), "run"), tmp_path).problems == []

    stored = PreparedDataset(folder / "meshes")
    short = {"_component_": "torch.utils.data.Subset", "dataset": section(stored.path), "indices": [3]}
    settings = {"mesh_tokens": 9, "max_seq_len": int(stored.lengths[3])}
    assert inspected(config(folder / "lm", short, "run", transform=settings), tmp_path).problems == []

    rows = [{"prompt": "Which?", "chosen": "This", "rejected": "That one"}]
    (pair,) = prepare(mmdata.preference_dataset(transform, source=rows), tmp_path / "pairs")
    values = config(folder / "lm", section(tmp_path / "pairs"), "run", objective="dpo")
    for spare, codes in ((0, []), (-1, ["store_misfit"])):
        values["transform"] = {"max_seq_len": len(pair["rejected_input_ids"]) + spare}
        assert [each.code for each in inspected(values, tmp_path).problems] == codes


def test_a_tokenizer_that_splits_otherwise_is_refused(folder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(other := shutil.copytree(folder / "lm", tmp_path / "other"))
    tokenizer.backend_tokenizer.normalizer = Lowercase()
    tokenizer.save_pretrained(other)
    assert "splits text" in refusal(config(other, section(folder / "meshes"), tmp_path / "run"), tmp_path)


def test_a_store_of_another_version_of_transformers_fits(folder, tmp_path):
    def as_then(provenance):
        images = provenance["sources"][0]["transform"]["image_processor"]
        images["class"] += "Fast"
        images["config"] |= {"since_removed": 1, "data_format": "channels_first"}
        images["config"]["size"]["max_width"] = None
        del images["config"]["do_rescale"]

    store = edited(folder / "images", tmp_path / "store", as_then)
    assert inspected(config(folder / "vlm", section(store), "run"), tmp_path).problems == []


def test_a_store_without_a_record_gets_the_checks_that_are_possible(folder, tmp_path):
    values = config(
        folder / "vlm", section(edited(folder / "images", tmp_path / "a", dict.clear)), tmp_path / "run"
    )
    assert "image_mean" in refusal(values, tmp_path / "first")
    values = config(
        folder / "lm", section(edited(folder / "meshes", tmp_path / "b", dict.clear)), tmp_path / "run"
    )
    assert "mesh_tokens" in refusal(values, tmp_path / "second")
    with pytest.warns(UserWarning, match="does not record what made its tokens"):
        run = mmdata.train(values, "transform.mesh_tokens=4")
    with pytest.raises(DataError, match="could not record its mesh transform"):
        run.ask("Cells?", mesh=mmdata.Mesh([[0.0, 0, 0]]))


def test_a_token_beyond_the_embeddings_is_refused_at_once_or_in_its_batch(folder, tmp_path):
    good, bad = ({"tokens": [1, token], "labels": [1, token]} for token in (2, 100_000))
    prepare([good, bad], tmp_path / "few")
    assert "100000" in refusal(config(folder / "lm", section(tmp_path / "few"), tmp_path / "run"), tmp_path)
    prepare([good, bad, *[good] * 600], tmp_path / "many")
    values = config(folder / "lm", section(tmp_path / "many"), tmp_path / "run")
    assert inspected(values, tmp_path).splits[0].checked == 602
    with pytest.raises(DataError, match="100000"):
        mmdata.train(values, "training.train_sampling_strategy=sequential")


def test_a_store_of_a_users_transform_trains_with_a_warning(folder, tmp_path):
    store = prepare(mmdata.instruct_dataset(bytes_transform, source=PAIRS), tmp_path / "store")
    with pytest.warns(UserWarning, match="made with the model transform bytes_transform"):
        run = mmdata.train(config(folder / "lm", store, tmp_path / "run"))
    assert run.metrics["train_loss"] > 0


def test_a_record_cannot_name_code(folder, tmp_path):
    marker = {"_component_": "os.mkdir", "path": str(tmp_path / "ran")}

    def only_settings(provenance):
        provenance["sources"][0]["transform"]["settings"]["template_kwargs"] = {"greeting": marker}

    def only_steps(provenance):
        provenance["sources"][0]["mesh_transform"] = json.dumps(marker)

    for edit, error in ((only_settings, DataError), (only_steps, StoreError)):
        store = edited(folder / "meshes", tmp_path / edit.__name__, edit)
        with pytest.raises(error):
            mmdata.train(config(folder / "lm", section(store), tmp_path / "run"))
    assert not Path(marker["path"]).exists()


def test_inspect_shows_what_made_a_store(folder):
    report = inspect_source(folder / "meshes", (), None, Scope())
    lines = [" ".join(text.split()) for text, _ in report_lines(report, 100, 0)]
    shown = [
        "made by HuggingFaceTransform(lm, mesh_tokens=4)",
        "mesh steps Normalize, SamplePoints",
        "system 'Be brief.'",
    ]
    assert set(shown) <= set(lines)
    sources = PreparedDataset(folder / "meshes").manifest.provenance["sources"]
    assert report.to_json()["splits"][0]["made_by"] == sources
    assert "vocabulary" in inspect_source(folder / "meshes", (), str(folder / "vlm"), Scope()).notes[0]


def test_a_store_in_a_bucket_is_inspected_and_starts_training_without_a_whole_download(
    folder, bucket, watched, tmp_path
):
    class Start(TrainerCallback):
        def on_train_begin(self, *_, **__):
            self.n_downloads = len(watched.downloads)

    rows = [{"input": f"{n}?", "output": "Yes", "mesh": strip(2) if n > 13 else None} for n in range(16)]
    built = mmdata.multimodal_instruct_dataset(
        HuggingFaceTransform(folder / "lm", mesh_tokens=4), source=rows
    )
    local = prepare(built, tmp_path / "store", shard_bytes=1)
    assert len(local.manifest.shards) == 16
    url = upload(local.path, f"{bucket}/store", watched.options)
    reader = {"storage_options": watched.options, "cache_dir": str(tmp_path / "cache")}
    values = config(folder / "lm", section(url), tmp_path / "run", **reader)
    values["mesh_encoder"]["fields"] = ["heat"]
    run = mmdata.train(values | {"callbacks": [start := Start()]})
    assert start.n_downloads <= 6
    assert run.model.encoder_sizes.field_width == 1
    assert watched.options["secret"] not in (run.folder / "run.json").read_text()
    report = inspected(values, tmp_path)
    assert (report.problems, report.splits[0].checked) == ([], 16)
