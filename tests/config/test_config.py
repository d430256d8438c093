"""Reading a config and its overrides, and refusing mistakes in either before anything is built."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Literal

import pytest
import yaml

import mmdata
from mmdata import DataError
from mmdata.config.components import check_arguments, check_components, instantiate
from mmdata.config.config import Config, load_config
from mmdata.config.encoder_section import MeshEncoderConfig
from mmdata.config.text import overridden

ROOT = Path(__file__).parents[2]
CONFIG = """\
model: no/such-model
dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: ${config_dir}/rows.jsonl
  column_map: {input: question}
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      - _component_: mmdata.transforms.Normalize
      - {_component_: mmdata.transforms.SamplePoints, n: 8}
training:
  output_dir: run
"""
STEP = "dataset.mesh_transform.transforms.1"
OWN_PARTS = """\
from __future__ import annotations

def add(a: int, b: int, unit: OnlyForTypeCheckers = None):
    return a + b

def builder(transform, *, folder, **options): ...

class Encoder:
    def __init__(self, field_width, n_tokens, hidden_size, depth: int, gain: float = None): ...

    @classmethod
    def small(cls, **sizes): ...
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    return tmp_path / "config.yaml"


@pytest.fixture(autouse=True)
def own_parts(tmp_path, monkeypatch):
    """A user's folder of code, in the working directory."""
    (tmp_path / "my_parts").mkdir()
    (tmp_path / "my_parts" / "things.py").write_text(OWN_PARTS)
    (tmp_path / "my_parts" / "needy.py").write_text("import no_such_library")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith("my_parts")]:
        del sys.modules[name]


def written_into(file, override):
    """The same mistake, made in the file."""
    key, _, text = override.partition("=")
    *path, last = (int(part) if part.isdigit() else part for part in key.split("."))
    section = values = yaml.safe_load(CONFIG)
    for part in path:
        section = section[part] if isinstance(section, list) else section.setdefault(part, {})
    section[last] = yaml.safe_load(text)
    file.write_text(yaml.safe_dump(values))
    return file


MISTAKES = [
    ("modle=x", "'modle'. Did you mean 'model'"),
    ("training.learning_rat=1", "'training.learning_rat'. Did you mean 'learning_rate'"),
    ("training.fsdp_config.cpu_ofload=true", "Did you mean 'cpu_offload'"),
    ("training.lr_scheduler_type=cosin", "Did you mean 'cosine'"),
    ("training.log_level=inf", "Did you mean 'info'"),
    ("training.report_to=[tensorbord]", "Did you mean 'tensorboard'"),
    ("training.push_to_hub=true", "training.push_to_hub is not supported"),
    ("lora.lora_alfa=1", "Did you mean 'lora_alpha'"),
    ("lora.bias=al", "Did you mean 'all'"),
    ("freeze=[vision]", "Did you mean 'vision_tower'"),
    ("store_images=tile", "Did you mean 'tiles'"),
    ("transform.mesh_token=1", "Did you mean 'mesh_tokens'"),
    ("transform.component=my_parts.things.add", "Did you mean '_component_'"),
    ("mesh_encoder.field=[a]", "Did you mean 'fields'"),
    ("mesh_encoder.widht=8", "Did you mean 'width'"),
    ("mesh_encoder.n_tokens=8", "follows from"),
    ("max_new_tokens=0", "max_new_tokens must be at least 1"),
    ("training.output_dir=null", "training.output_dir is missing"),
    ("mesh_encoder.width=0", "mesh_encoder.width must be at least"),
    ("mesh_encoder.learning_rate=-1", "at least 0"),
    ("mesh_encoder._component_=my_parts.things.Encoder", "mesh_encoder do not fit .*'depth'"),
    ("mesh_encoder={_component_: my_parts.things.Encoder, dept: 1}", "Did you mean 'depth'"),
    ("mesh_encoder={_component_: my_parts.things.Encoder.small, feilds: []}", "Did you mean 'fields'"),
    # Keys that a builder would hand on to `datasets`.
    ("dataset.colum_map={}", "'dataset.colum_map'. Did you mean 'column_map'"),
    ("dataset.data_file=a.json", "Did you mean 'data_files'"),
    ("dataset.delimeter=x", "Did you mean 'delimiter'"),
    ("dataset={_component_: mmdata.science_qa_dataset, pack: true}", "Did you mean 'packed'"),
    ("dataset={_component_: mmdata.samsum_dataset, masking: x}", "Did you mean 'masking_strategy'"),
    ("dataset={_component_: mmdata.science_qa_dataset, mesh_tag: x}", "'dataset.mesh_tag'"),
    ("dataset={_component_: my_parts.things.builder, folder: a, spilt: b}", "Did you mean 'split'"),
    ("eval_dataset={_component_: mmdata.vqa_dataset}", "eval_dataset do not fit .*'source'"),
    ("eval_dataset={source: a}", "eval_dataset needs a _component_"),
    # Names of components.
    ("dataset._component_=mmdata.vqa_datset", "Did you mean 'vqa_dataset'"),
    ("dataset._component_=mmdat.vqa_dataset", "Did you mean 'mmdata.vqa_dataset'"),
    ("dataset._component_=vqa_dataset", "a dotted name .* Did you mean 'mmdata.vqa_dataset'"),
    ("dataset._component_=torchtune.datasets.multimodal.vqa_dataset", "Did you mean 'mmdata.vqa_dataset'"),
    ("dataset._component_=my_part.things.builder", "Did you mean 'my_parts.things.builder'"),
    ("dataset._component_=my_parts.thing.builder", "Did you mean 'my_parts.things.builder'"),
    ("dataset._component_=my_parts.needy.builder", "No module named 'no_such_library'"),
    ("dataset._component_=qqq.builder", "no module 'qqq', installed or in the working directory"),
    ("dataset._component_=.parts.f", "a dotted name"),
    ("dataset._component_=null", "a dotted name"),
    ("eval_dataset._component=mmdata.vqa_dataset", "Did you mean '_component_'"),
    (f"{STEP}._component_=mmdata.transform.SamplePoints", "Did you mean 'mmdata.transforms.SamplePoints'"),
    (f"{STEP}._component_=mmdata.SamplePoints", "Did you mean 'mmdata.transforms.SamplePoints'"),
    (f"{STEP}.__component__=a.b", f"'{STEP}.__component__'. Did you mean '_component_'"),
    (f"{STEP}._target_=a.b", "Did you mean '_component_'"),
    (f"{STEP}.sede=1", f"'{STEP}.sede'. Did you mean 'seed'"),
    (f"{STEP}={{_component_: mmdata.transforms.SampleCells}}", f"{STEP} do not fit .*'n'"),
    # Types.
    (f"{STEP}=mmdata.transforms.Compact", f"{STEP} is not valid: it takes {{_component_: NAME"),
    (f"{STEP}.n=2.5", "takes a whole number, or keys and values, not 2.5"),
    ("dataset.packed='false'", "takes true or false"),
    ("dataset.on_error=skipp", "Did you mean 'skip'"),
    ("dataset.column_map.input=3", "column_map.input .* put it in quotes"),
    ("dataset.new_system_prompt=None", "For no value, write null"),
    ("dataset=a", "dataset is not valid: it takes keys and values, or a list"),
    ("dataset=[a]", "dataset.0 is not valid: it takes keys and values"),
    ("model={_component_: a.b}", "model is not valid: it takes a text"),
    ("freeze=language_model", "freeze is not valid: it takes a list"),
    ("mesh_encoder=false", "mesh_encoder is not valid"),
    ("mesh_encoder.fields=[1]", "mesh_encoder.fields.0 is not valid"),
    ("mesh_encoder.width=wide", "mesh_encoder.width is not valid"),
    ("lora.r=true", "lora.r is not valid: it takes a whole number"),
    ("transform.max_seq_len=2k", "transform.max_seq_len is not valid"),
    ("training.learning_rate=1,5", "takes a number"),
    ("training.max_steps=null", "takes a whole number, not None"),
    ("store=''", "store is an empty text"),
    ("store=${nowhere}", "store is not valid: .*nowhere"),
    ("dataset.source=???", "pass dataset.source=VALUE"),
]


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(("override", "reason"), MISTAKES)
def test_mistake_is_refused_on_loading(file, override, reason, in_file):
    arguments = (written_into(file, override), []) if in_file else (file, [override])
    with pytest.raises(DataError, match=reason) as caught:
        load_config(*arguments)
    assert caught.value.file == str(file)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CONFIG + "model: other", "line 13, column 1: found duplicate key model"),
        (CONFIG + "  output_dir: other", "line 13, column 3: found duplicate key output_dir"),
        (CONFIG + "\tseed: 1", "line 13 is indented with a tab"),
        (CONFIG.replace("model: ", "model:\xa0"), "line 1 has a no-break space"),
        (f"```yaml\n{CONFIG}```", "line 1 is a Markdown fence"),
        (CONFIG + "  seed: '1'", "training.seed is not valid: it takes a whole number"),
        (CONFIG + "lora:\n  # r: 8", "lora is blank"),
        (CONFIG + "store: ${open", "store is not valid"),
        (CONFIG + "config_dir: /", "cannot be set"),
        (CONFIG + "store: !!python/name:os.getcwd", "not valid YAML"),
        (CONFIG + "---\nmodel: other", "line 13"),
        (CONFIG.replace("model: no/such-model", ""), "lacks the key 'model'"),
        (CONFIG.replace("output_dir: run", "seed: 1"), "training.output_dir is missing"),
        ("- model", "must be a mapping"),
        ("", "must be a mapping"),
    ],
)
def test_mistake_in_the_yaml_is_refused(file, text, reason):
    file.write_text(text)
    with pytest.raises(DataError, match=reason):
        load_config(file)


@pytest.mark.parametrize(
    ("override", "reason"),
    [
        ("store", "key.sub=value"),
        ("=3", "key.sub=value"),
        ("training..seed=3", "key.sub=value"),
        ("store=", "write store=null"),
        ("freeze=[a", "not valid YAML"),
        ("dataset.mesh_transform.transforms.5.n=1", "the override .* is not valid"),
        ("dataset.mesh_transform.transforms.last=1", "the override .* is not valid"),
        ("~dataset.colum_map", "to remove. Did you mean 'column_map'"),
        ("~model.name", "to remove"),
    ],
)
def test_malformed_override_is_refused(file, override, reason):
    with pytest.raises(DataError, match=reason):
        load_config(file, [override])


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("training.learning_rate=1e-3", 0.001),
        ("training.save_strategy=no", "no"),
        ("training.resume_from_checkpoint=true", True),
        ("training.fsdp=true", True),
        ("training.run_name=2024-13-45", "2024-13-45"),
        ("lora.init_lora_weights=pissa_niter_4", "pissa_niter_4"),
        ("dataset.split=train[:90%]", "train[:90%]"),
        ("dataset.new_system_prompt=Be #1, with x=2", "Be #1, with x=2"),
        ("dataset.new_system_prompt='Answer: yes'", "Answer: yes"),
        ("dataset.column_map={output: answer}", {"input": "question", "output": "answer"}),
        ("dataset.sep=;", ";"),
        ("dataset.revision=main", "main"),
    ],
)
def test_override_gives_the_value(file, override, expected):
    section, key = override.partition("=")[0].split(".")
    assert load_config(file, [override]).to_dict()[section][key] == expected


def test_override_with_a_component_replaces_and_a_tilde_removes(file):
    compact = {"_component_": "mmdata.transforms.Compact"}
    dataset = load_config(file, [f"dataset.mesh_transform={compact}", "~dataset.column_map"]).dataset
    assert (dataset["mesh_transform"], "column_map" in dataset) == (compact, False)
    steps = load_config(file, [f"~{STEP}"]).dataset["mesh_transform"]["transforms"]
    assert steps == [{"_component_": "mmdata.transforms.Normalize"}]


@pytest.mark.parametrize(
    "change", ["eval_dataset.column_map.input=q", "eval_dataset={split: test}", "~eval_dataset.column_map"]
)
def test_override_of_a_copy_leaves_the_original(file, change):
    config = load_config(file, ["eval_dataset=${dataset}", change])
    assert config.dataset == load_config(file).dataset != config.eval_dataset


def test_config_dir_is_the_folder_whatever_its_name(tmp_path):
    (folder := tmp_path / "${odd} name").mkdir()
    (folder / "config.yaml").write_text(CONFIG)
    assert load_config(folder / "config.yaml").dataset["source"] == f"{folder}/rows.jsonl"


@pytest.mark.parametrize("text", ["${oc.env:HOME}", r"C:\${a}", r"\\${", "a\\b $ {"])
def test_stored_text_stays_text_under_overrides(text):
    values = {"dataset": {"prompts": [text]}}
    changed = overridden(values, ["eval_dataset=${dataset}", "eval_dataset.split=test"])
    assert changed == {**values, "eval_dataset": {"prompts": [text], "split": "test"}}


def test_config_survives_its_dict(file):
    encoder = "mesh_encoder={_component_: my_parts.things.Encoder, depth: 2, gain: null, fields: [heat]}"
    config = load_config(file, [encoder])
    assert config.mesh_encoder.component == {
        "_component_": "my_parts.things.Encoder",
        "depth": 2,
        "gain": None,
    }
    assert Config.from_dict(config.to_dict()) == config


def test_own_component_may_take_any_further_key(file):
    dataset = {"_component_": "my_parts.things.builder", "folder": "a", "mean": "b", "seed": "c"}
    assert load_config(file, [f"dataset={dataset}"]).dataset == dataset


def test_own_builder_takes_the_keys_of_every_builder(file):
    builders = [getattr(mmdata, name) for name in mmdata.__all__ if name.endswith("_dataset")]
    keys = {key for builder in builders for key in inspect.signature(builder).parameters} - {"options"}
    check_components({"_component_": "my_parts.things.builder", **dict.fromkeys(keys)}, "dataset")


def test_own_builder_warns_of_a_key_that_is_nearly_a_builders(file):
    dataset = {"_component_": "my_parts.things.builder", "folder": "a", "image_dirs": ["b"]}
    with pytest.warns(UserWarning, match="dataset.image_dirs .* Did you mean 'image_dir'"):
        assert load_config(file, [f"dataset={dataset}"]).dataset == dataset


COMPACT = {"_component_": "mmdata.transforms.Compact"}


def check_argument(annotation, value):
    def component(x): ...

    component.__annotations__["x"] = annotation
    check_arguments(component, {"x": value}, "part")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, 3),
        (Path, "a/b"),
        (tuple[int, ...], [1, 2]),
        (tuple[int, str], [1, "a"]),
        (Iterable[str], {"a": 1}),
        (list[int] | list[str], [1, "a"]),
        (Literal["all"] | int, 3),
        (str, "None"),
        (Fraction, "1/3"),
        ("OnlyForTypeCheckers", 3),
        (int, COMPACT),
        (Mapping[str, Sequence[Callable]], {"a": [COMPACT]}),
    ],
)
def test_value_that_may_fit_its_annotation_passes(annotation, value):
    check_argument(annotation, value)


@pytest.mark.parametrize(
    ("annotation", "value", "reason"),
    [
        (int, "3", "part.x .* a whole number, not '3'"),
        (int, 3.0, "part.x .* a whole number, not 3.0"),
        (float, True, "part.x .* a number, not True"),
        (bool, 1, "part.x .* true or false, not 1"),
        (Sequence[str], "ab", "part.x .* a list, not 'ab'"),
        (int | Path, [], "part.x .* a whole number, or a text, not"),
        (str | Mapping[str, list[int]], {"a": [1, "b"]}, r"part\.x\.a\.1 .* a whole number, not 'b'"),
        (dict[str, str], {1: "a"}, r"the key part\.x\.1 .* put it in quotes"),
        (dict[str, int | None], {"a": "None"}, r"part\.x\.a is the text 'None'"),
        (bool | Literal["gaussian"], "gausian", "part.x .* Did you mean 'gaussian'"),
    ],
)
def test_value_of_another_type_is_refused_and_not_coerced(annotation, value, reason):
    with pytest.raises(DataError, match=reason):
        check_argument(annotation, value)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"max_new_tokens": "3"}, "max_new_tokens .* a whole number"),
        ({"max_new_tokens": True}, "max_new_tokens .* a whole number"),
        ({"cache_image_features": 0}, "cache_image_features .* true or false"),
        ({"mesh_encoder": {"learning_rate": "1"}}, "mesh_encoder.learning_rate .* a number"),
        ({"mesh_encoder": "None"}, "mesh_encoder is the text 'None'"),
        ({"store": "None"}, "store is the text 'None'"),
        ({3: "a"}, "unknown config key 3"),
    ],
)
def test_top_level_value_is_not_coerced(values, reason):
    with pytest.raises(DataError, match=reason):
        Config.from_dict({"model": "name", "dataset": {}, **values})


def test_component_resolves_from_the_working_directory():
    add = {"_component_": "my_parts.things.add"}
    assert instantiate({**add, "b": {**add, "a": 1, "b": 2}}, 10) == 13
    with pytest.raises(DataError, match=r"x\.b is not valid"):
        check_components({**add, "b": "two"}, "x")


@pytest.mark.parametrize("name", [name for name in mmdata.__all__ if name.endswith("_dataset")])
def test_every_builder_takes_the_shared_keys_and_no_typo(name):
    node = {"_component_": f"mmdata.{name}", "seed": 1, "on_error": "skip", "streaming": True, "name": "a"}
    check_components(node, "dataset")
    with pytest.raises(DataError, match="Did you mean 'on_error'"):
        check_components({**node, "on_eror": "skip"}, "dataset")


def test_reference_lists_each_key_with_its_default():
    def default(field):
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        return "required" if value is dataclasses.MISSING else {} if field.name == "mesh_encoder" else value

    expected = {field.name: default(field) for field in dataclasses.fields(Config)}
    encoder = dataclasses.asdict(MeshEncoderConfig())
    encoder |= encoder.pop("component") | {
        "width": inspect.signature(mmdata.MeshEncoder).parameters["width"].default
    }
    expected |= {f"mesh_encoder.{key}": value for key, value in encoder.items()}
    table = (ROOT / "docs" / "config.md").read_text().partition("## Keys")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(\S+)` \| `?(.*?)`? \|", table, re.MULTILINE)
    assert {key: yaml.safe_load(text) for key, text in rows} == expected
