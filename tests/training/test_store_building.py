import functools

import pytest
from typer.testing import CliRunner

from mmdata import HuggingFaceTransform, Message, PreparedDataset, SFTDataset
from mmdata.cli.main import app
from tests.samples import write_jsonl
from tests.training.support import logged, run


@pytest.mark.filterwarnings("ignore:skipped")
def test_training_finds_the_bad_rows_while_it_builds_the_store(small_config, tmp_path, monkeypatch):
    rows = [{"question": f"Row {n}?", "answer": None if n in (0, 70) else "Yes"} for n in range(150)]
    write_jsonl(small_config.with_name("rows.jsonl"), [row | {"geometry": None} for row in rows])
    expected = logged(run(small_config, "dataset.on_error=skip").log)
    built, build = [], HuggingFaceTransform.__call__
    monkeypatch.setattr(
        HuggingFaceTransform, "__call__", lambda *arguments: built.append(1) or build(*arguments)
    )
    overrides = ["dataset.on_error=skip", f"store={tmp_path}/store"]
    result = run(small_config, *overrides, f"training.output_dir={tmp_path}/stored")
    assert logged(result.log) == expected
    assert [error.row for error in result.dataset.skipped] == [0, 70]
    assert 148 <= len(built) < 170
    for flags, says in (([], "is up to date"), (["--force"], "it is forced")):
        outcome = CliRunner().invoke(app, ["prepare", str(small_config), *overrides, *flags])
        assert says in outcome.stderr
        assert "Skipped 2 rows" in outcome.stderr


def test_a_file_that_a_transform_reads_before_the_store_is_built_counts(small_config, tmp_path):
    def build(transform):
        read = functools.cache(lambda: (tmp_path / "answer.txt").read_text())

        def to_messages(row):
            return {"messages": [Message("user", "q"), Message("assistant", read())]}

        return SFTDataset(source=[{"a": 1}], message_transform=to_messages, model_transform=transform)

    for answer in ("a", "a b c"):
        (tmp_path / "answer.txt").write_text(answer)
        overrides = [f"store={tmp_path}/store", f"training.output_dir={tmp_path}/{len(answer)}"]
        result = run(small_config, *overrides, dataset={"_component_": build})
        assert PreparedDataset(tmp_path / "store")[0]["tokens"] == result.dataset[0]["tokens"]
