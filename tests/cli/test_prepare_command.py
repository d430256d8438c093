import json
import shutil
import subprocess
import sys

import pytest

from mmdata import PreparedDataset
from tests.samples import COLUMN_MAP
from tests.store.building.prepare_support import local_cluster, published, shard_folders


@pytest.fixture
def config(tmp_path, rows_file, tiny_vlm):
    dataset = {
        "_component_": "mmdata.multimodal_instruct_dataset",
        "source": str(rows_file),
        "column_map": COLUMN_MAP,
    }
    file = tmp_path / "config.yaml"
    file.write_text(json.dumps({"model": str(tiny_vlm), "dataset": dataset, "store": "${config_dir}/store"}))
    return file


def test_prepare_needs_no_train_extra_and_a_later_process_reuses_its_store(command, config, tmp_path, capsys):
    script = (
        "import sys; sys.modules.update(peft=None, accelerate=None); import mmdata.cli.main as m; m.main()"
    )
    arguments = [sys.executable, "-c", script, "prepare", config, "--workers", "2"]
    assert subprocess.check_output(arguments, text=True) == f"{tmp_path / 'store'} holds 5 samples\n"
    assert command("prepare", config) == 0
    assert "is up to date" in capsys.readouterr().err
    assert command("prepare", config, "store_images=encoded", "dataset.split=train[:2]") == 0
    assert "Images are stored encoded" in capsys.readouterr().err
    assert len(PreparedDataset(tmp_path / "store")) == 2


def test_train_reuses_the_prepared_store(command, config, tmp_path, capsys):
    assert command("prepare", config, "dataset.streaming=true") == 0
    training = f"training={{output_dir: {tmp_path / 'run'}, max_steps: 1}}"
    assert command("train", config, "dataset.streaming=true", training) == 0
    assert "is up to date" in capsys.readouterr().err


def test_prepare_on_dask(command, config, tmp_path):
    assert command("prepare", config) == 0
    with local_cluster(tmp_path, n_workers=1, processes=False, protocol="tcp") as address:
        assert command("prepare", config, f"store={tmp_path / 'other'}", "--dask", address) == 0
    assert published(tmp_path / "other") == published(tmp_path / "store")


@pytest.mark.parametrize(
    ("override", "message"), [("store=null", "names no store"), ("store_images=tile", "Did you mean 'tiles'")]
)
def test_config_faults_are_errors(command, config, capsys, override, message):
    assert command("prepare", config, override) == 1
    assert message in capsys.readouterr().err


def test_verify_exits_with_1_and_names_the_damage(command, config, tmp_path, capsys):
    store = tmp_path / "store"
    assert command("verify", store) == 1
    assert command("prepare", config) == command("verify", store) == 0
    assert capsys.readouterr().out.endswith(f"{store} is whole\n")
    shutil.rmtree(shard := shard_folders(store)[0])
    assert command("verify", store) == 1
    assert f"file '{shard}': the shard is missing" in capsys.readouterr().err
