import pytest
import yaml

from tests.families.vision_families import save, write_config
from tests.runs.support import save_smallest_model
from tests.samples import COLUMN_MAP


@pytest.fixture
def config_file(rows_file, tiny_vlm):
    config = {
        "model": str(tiny_vlm),
        "transform": {"mesh_tokens": 2},
        "dataset": {
            "_component_": "mmdata.multimodal_instruct_dataset",
            "source": "${config_dir}/rows.jsonl",
            "column_map": COLUMN_MAP,
            "mesh_transform": {"_component_": "mmdata.transforms.Normalize"},
        },
        "store": "${config_dir}/store",
        "mesh_encoder": {"fields": ["heat"], "width": 32},
        "max_new_tokens": 4,
        "training": {"output_dir": "${config_dir}/run", "max_steps": 2, "per_device_train_batch_size": 4},
    }
    file = rows_file.parent / "config.yaml"
    file.write_text(yaml.safe_dump(config))
    return file


@pytest.fixture
def offline_config(rows_file, tmp_path):
    """Writes a config for a family's tiny model, with nothing from the Hub or from TRL."""
    return lambda family: write_config(save(family, tmp_path / family, stock=False), rows_file)


@pytest.fixture
def small_config(rows_file, tmp_path):
    """A config whose run takes a fraction of a second: the smallest text model, on the rows' meshes."""
    config = {
        "model": str(save_smallest_model(tmp_path / "model")),
        "transform": {"mesh_tokens": 2},
        "dataset": {
            "_component_": "mmdata.multimodal_instruct_dataset",
            "source": "${config_dir}/rows.jsonl",
            "column_map": COLUMN_MAP | {"image": None},
        },
        "mesh_encoder": {"width": 8},
        "lora": {"r": 2},
        "max_new_tokens": 2,
        "training": {
            "output_dir": str(tmp_path / "run"),
            "max_steps": 4,
            "per_device_train_batch_size": 2,
            "logging_steps": 1,
            "learning_rate": 0.01,
            "disable_tqdm": True,
        },
    }
    file = rows_file.parent / "small.yaml"
    file.write_text(yaml.safe_dump(config))
    return file
