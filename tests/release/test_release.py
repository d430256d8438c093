"""Programs written for a release keep working. The JSON files beside this one are never rewritten."""

import json
import pkgutil
from pathlib import Path

import pytest
import yaml

import mmdata
from mmdata.config.components import check_components
from mmdata.config.config import load_config
from tests.release import surface

RELEASES = {file.stem: json.loads(file.read_text()) for file in Path(__file__).parent.glob("*.json")}


@pytest.fixture(params=sorted(RELEASES))
def release(request):
    return RELEASES[request.param]


def broken_calls(released, signature):
    """The ways to call a released function that this signature refuses, or reads differently."""
    now = surface.arguments_of(signature)
    if now["positional"][: len(released["positional"])] != released["positional"]:
        yield "by position"
    # A dataset's **options take any name, so `takes_option` tries those.
    for name in set(released["keywords"]) - set(now["keywords"]) - set(released.get("options", ())):
        yield f"with {name}="
    for name in set(now["required"]) - set(released["required"]):
        yield f"without {name}"
    for name in released["defaults"].keys() & set(now["keywords"]):
        if now["defaults"].get(name) != released["defaults"][name]:
            yield f"with the default of {name}"


def test_the_first_release_is_recorded():
    assert len(RELEASES["e27f448"]["names"]) > 200


def test_every_name_exists_and_takes_its_arguments(release):
    names = dict(surface.public_names())
    assert release["names"].keys() - names.keys() == set()
    broken = {
        name: list(broken_calls(arguments, surface.signature_of(names[name])))
        for name, arguments in release["names"].items()
        if arguments is not None
    }
    assert {name: calls for name, calls in broken.items() if calls} == {}


@pytest.mark.parametrize(
    ("changed", "call"),
    [
        (lambda b=2, a=None: None, "by position"),
        (lambda a, /, b=2: None, "with a="),
        (lambda a, b=2, *, c: None, "without c"),
        (lambda a, b=3: None, "with the default of b"),
    ],
)
def test_a_changed_signature_is_noticed(changed, call):
    released = surface.arguments_of(surface.signature_of(lambda a, b=2: None))
    assert list(broken_calls(released, surface.signature_of(changed))) == [call]


def test_every_dataset_takes_its_options_from_python_and_from_a_config(release):
    options = [(name, o) for name, each in release["names"].items() for o in (each or {}).get("options", ())]
    assert len(options) > 200
    assert [
        each for each in options if not surface.takes_option(pkgutil.resolve_name(each[0]), each[1])
    ] == []
    for name, option in options:
        value = surface.OPTION_VALUES[option]
        value = {"_component_": "mmdata.transforms.Normalize"} if callable(value) else value
        check_components({"_component_": name, option: value}, "dataset")


def test_every_command_takes_its_arguments_and_flags(release):
    commands = surface.commands()
    for name, released in release["commands"].items():
        assert {flag: commands[name].get(flag) for flag in released} == released
        assert [flag for flag in commands[name].keys() - released if commands[name][flag]["required"]] == []


def test_every_config_key_keeps_its_default(release):
    keys = surface.config_keys()
    assert {key: keys[key] for key in release["config"]} == release["config"]


def test_a_config_with_every_released_key_loads(tmp_path):
    dataset = {
        "_component_": "mmdata.vqa_dataset",
        "source": "rows.csv",
        "delimiter": ";",
        "encoding": "cp1252",
    }
    fsdp = {
        "activation_checkpointing": True,
        "cpu_offload": False,
        "reshard_after_forward": True,
        "version": 2,
    }
    values = {
        "model": "some/model",
        "dataset": dataset | {"packed": True},
        "eval_dataset": dataset | {"source": "json", "data_files": ["a.json"], "field": "rows"},
        "transform": {"max_seq_len": 9, "mesh_tokens": 2, "processor_kwargs": {}, "template_kwargs": {}},
        "store": "store",
        "store_images": "tiles",
        "mesh_encoder": {
            "_component_": "mmdata.MeshEncoder",
            "width": 8,
            "fields": ["p"],
            "learning_rate": 1,
        },
        "lora": {"r": 4, "lora_alpha": 0.5, "target_modules": "all-linear", "init_lora_weights": "gaussian"},
        "freeze": ["language_model", "vision_tower", "connector", "mesh_encoder"],
        "init_from": "earlier",
        "cache_image_features": False,
        "max_new_tokens": 5,
        "training": {"output_dir": "run", "resume_from_checkpoint": True, "fsdp": True, "fsdp_config": fsdp},
    }
    assert values.keys() == RELEASES["e27f448"]["config"].keys()
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(values))
    loaded = load_config(tmp_path / "config.yaml").to_dict()
    assert {key: loaded[key] for key in values} == values


def test_module_paths_that_the_manual_named_still_import():
    assert {"llama", "qwen3"} <= pkgutil.resolve_name("mmdata.datasets.pack_models:TEXT_MODELS")
    assert "stl" in pkgutil.resolve_name("mmdata.io.meshes.formats:FORMATS")
    assert callable(pkgutil.resolve_name("mmdata.cli.main:main"))
    assert pkgutil.resolve_name("mmdata.transforms") is mmdata.transforms
