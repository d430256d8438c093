"""A config for a plain data file. It is read back from the text that is printed, so the two cannot differ."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from mmdata.config.components import COMPONENT
from mmdata.config.config import Config, check_data_sections
from mmdata.config.dataset_parts import dataset_parts
from mmdata.config.text import escape_interpolations, parse_values
from mmdata.errors import Code, DataError, located
from mmdata.io.rows.rows import Rows
from mmdata.io.rows.source import open_rows
from mmdata.report.findings import Proposal
from mmdata.report.layouts import Layout, field_of_rows, recognise_layout

_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_READER_OVERRIDE = re.compile(r"\s*dataset\.(encoding|field|delimiter|sep|column_names|names)\s*=")
_LAYOUT_OVERRIDE = re.compile(r"\s*dataset\.(column_map|_component_)")
_PLAIN_SCALAR = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*")


def propose(file: Path, overrides: Sequence[str], model: str | None) -> tuple[Proposal, Config, list[str]]:
    """Propose a config for a data file. Return the proposal, its config, and notes on what to check."""
    rows, reader_options = _open_rows_and_options(file.absolute(), overrides)
    with located(file=rows.first_file):
        layout = recognise_layout(rows) or _layout_from_overrides(rows, overrides)
    values = _config_values(layout, {"source": str(file.absolute()), **reader_options}, model)
    values = parse_values(_as_yaml(values), overrides, Path.cwd())
    if not isinstance(section := values.get("dataset"), dict):
        raise DataError("the config of a data file has one dataset. For a list of them, write a config")
    if isinstance(held_out := values.get("eval_dataset"), dict) and COMPONENT not in held_out:
        values["eval_dataset"] = section | held_out
    if section.get(COMPONENT) == "mmdata.preference_dataset":
        values.setdefault("objective", "dpo")
    text = _as_yaml(values)
    check_data_sections(config := Config.from_dict(parse_values(text, (), Path.cwd())))
    section = dataset_parts(config.dataset)[0].section
    column_map = section.get("column_map") or {}
    notes = []
    if layout.is_guess and not any(map(_LAYOUT_OVERRIDE.match, overrides)):
        notes.append("which column is the input and which the output is a guess: check column_map")
    used = [*column_map.values(), section.get("conversation_column"), section.get("column")]
    used = [column.strip().casefold() for column in used if isinstance(column, str)]
    if unread := [column for column in rows.column_names if column.strip().casefold() not in used]:
        notes.append(f"the config does not name the columns {', '.join(map(repr, unread))}")
    notes += [
        f"the column {column!r} {layout.cautions[column]}" for column in unread if column in layout.cautions
    ]
    return Proposal(layout.name, column_map, text), config, notes


def _open_rows_and_options(file: Path, overrides: Sequence[str]) -> tuple[Rows, dict[str, Any]]:
    """Open the file's rows, and return them with the reader's options, such as the `field` that was found."""
    of_reader = list(filter(_READER_OVERRIDE.match, overrides))
    options = parse_values("dataset: {}", of_reader, Path.cwd())["dataset"]
    rows = open_rows(file, allow_bad_rows=True, **options)
    assert isinstance(rows, Rows)
    is_json = file.name.lower().removesuffix(".gz").endswith(".json")
    if is_json and "field" not in options and (field := field_of_rows(rows)) is not None:
        options["field"] = field
        rows = open_rows(file, allow_bad_rows=True, **options)
        assert isinstance(rows, Rows)
    if not rows.column_names:
        if len(rows.numbers):
            with rows.reading(0):  # It raises what is wrong with the first.
                pass
        raise DataError("there are no rows, or none that can be read", file=file, code=Code.BAD_SOURCE)
    return rows, options


@located(code=Code.UNKNOWN_LAYOUT)
def _layout_from_overrides(rows: Rows, overrides: Sequence[str]) -> Layout:
    if not any(map(_LAYOUT_OVERRIDE.match, overrides)):
        raise DataError(
            "the layout is not recognised: add dataset.column_map.input=COLUMN and "
            f"dataset.column_map.output=COLUMN. The columns are {', '.join(map(repr, rows.column_names))}"
        )
    return Layout("the columns given", "multimodal_instruct_dataset", {})


def _config_values(layout: Layout, source: dict[str, Any], model: str | None) -> dict[str, Any]:
    model = model or (_VISION_MODEL if layout.may_have_images else _TEXT_MODEL)
    transform: dict[str, Any] = {"max_seq_len": 2048}
    if model == _VISION_MODEL:  # Split into tiles, two images would not fit.
        transform["processor_kwargs"] = {"do_image_splitting": False}
    dataset = {COMPONENT: f"mmdata.{layout.builder}", **source, **layout.arguments}
    if layout.column_map:
        dataset["column_map"] = layout.column_map
    if layout.may_have_meshes:
        arguments = {"Compact": {}, "Normalize": {}, "SamplePoints": {"n": 1024}}
        steps = [{COMPONENT: f"mmdata.transforms.{name}", **each} for name, each in arguments.items()]
        dataset["mesh_transform"] = {COMPONENT: "mmdata.transforms.Compose", "transforms": steps}
    return {
        "model": model,
        "transform": transform,
        "dataset": dataset,
        "store": "store",
        "mesh_encoder": {} if layout.may_have_meshes else None,
        "lora": {"r": 8, "lora_alpha": 16},
        "training": {"output_dir": "run", "num_train_epochs": 1, "learning_rate": 2e-4},
    }


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # OmegaConf resolves "${", takes the backslashes before it for escapes, and "???" for a missing value.
        # A column is found in spite of a space after its name.
        text = "??? " if text == "???" else escape_interpolations(text)
        # It also reads more texts as numbers than PyYAML would quote, such as 1e3.
        return self.represent_scalar(
            "tag:yaml.org,2002:str", text, None if _PLAIN_SCALAR.fullmatch(text) else '"'
        )


_Dumper.add_representer(str, _Dumper.represent_text)


def _as_yaml(values: dict[str, Any]) -> str:
    text = yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    # Such characters stand only between double quotes, where this escape means the same.
    return "".join(c if c.isprintable() or c == "\n" else f"\\U{ord(c):08X}" for c in text)
