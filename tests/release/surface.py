"""What users' programs can depend on. To record a release: python -m tests.release.surface COMMIT"""

import inspect
import json
import sys
from pathlib import Path

import typer

import mmdata
from mmdata.cli.main import app
from mmdata.config.config import Config

# A harmless value for each keyword that some dataset takes through its **options.
OPTION_VALUES = {
    "add_eos": False,
    "column": "text",
    "column_map": {},
    "filter_fn": bool,
    "image_dir": ".",
    "image_tag": "<picture>",
    "masking_strategy": "train_on_all",
    "max_seq_len": 64,
    "mesh_dir": ".",
    "mesh_tag": "<shape>",
    "mesh_transform": mmdata.transforms.Normalize(),
    "new_system_prompt": "Be brief.",
    "on_error": "skip",
    "packed": False,
    "seed": 3,
    "split": "train",
    "split_across_pack": False,
    "streaming": True,
    "train_on_input": True,
}


class Tokenizer:
    max_seq_len = 64

    def encode(self, text, **_):
        return list(text.encode())

    def tokenize_messages(self, messages):
        return [1], [False]


_REQUIRED_VALUES = {
    "conversation_column": "messages",
    "conversation_style": "openai",
    "message_transform": dict,
    "model_transform": Tokenizer(),
    "tokenizer": Tokenizer(),
}


def public_names():
    """Each exported value under its dotted name, followed by the public members that mmdata gives it."""
    for package in (mmdata, mmdata.transforms):
        for name in sorted(set(package.__all__) - {"transforms"}):
            value = getattr(package, name)
            yield f"{package.__name__}.{name}", value
            bases = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("mmdata.")]
            for member in sorted({member for base in bases for member in vars(base)}):
                if not member.startswith("_") or member in ("__call__", "__getitem__", "__iter__", "__len__"):
                    yield f"{package.__name__}.{name}.{member}", getattr(value, member)


def signature_of(value):
    if inspect.isclass(value) and inspect.isfunction(value.__init__):
        whole = inspect.signature(value.__init__)
        return whole.replace(parameters=list(whole.parameters.values())[1:])
    return inspect.signature(value) if inspect.isfunction(value) or inspect.ismethod(value) else None


def arguments_of(signature):
    """The names that can be given by position, by keyword and not left out, and the plain defaults."""
    parameters = [each for each in signature.parameters.values() if not each.name.startswith("_")]
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return {
        "positional": [each.name for each in named if each.kind is not each.KEYWORD_ONLY],
        "keywords": [each.name for each in named if each.kind is not each.POSITIONAL_ONLY],
        "required": [each.name for each in named if each.default is each.empty],
        "defaults": {
            each.name: each.default for each in named if isinstance(each.default, bool | int | float | str)
        },
    }


def takes_option(builder, option):
    """Whether a dataset gets past its arguments with this one, as far as finding that there are no rows."""
    required = arguments_of(signature_of(builder))["required"]
    arguments = {name: value for name, value in _REQUIRED_VALUES.items() if name in required}
    try:
        builder(source=[], **arguments, **{option: OPTION_VALUES[option]})
    except (mmdata.DataError, TypeError) as error:
        return "there are no rows" in str(error)
    raise AssertionError("a dataset without rows was built")


def commands():
    """For each command, its arguments in order and its flags, each with its kind and default."""
    return {
        name: {
            flag if each.param_type_name == "option" else f"argument {position}": {
                "required": each.required,
                "is_flag": getattr(each, "is_flag", False),
                "repeats": each.multiple or each.nargs == -1,
                "default": None if each.default is None else str(each.default),
            }
            for position, each in enumerate(command.params)
            for flag in (*each.opts, *each.secondary_opts)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def config_keys():
    """Each key with its default."""
    return Config.from_dict({"model": "name", "dataset": {}}).to_dict()


def _described(value):
    if (signature := signature_of(value)) is None:
        return None
    described = arguments_of(signature)
    if "source" in signature.parameters and not {"tokenizer", "model_transform"}.isdisjoint(
        signature.parameters
    ):
        described["options"] = [option for option in OPTION_VALUES if takes_option(value, option)]
    return described


def record(commit):
    sections = {
        "names": {name: _described(value) for name, value in public_names()},
        "commands": commands(),
        "config": config_keys(),
    }
    # One entry a line, so that the file can be read and searched.
    text = ",\n".join(
        f'"{title}": {{\n' + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in entries.items()) + "\n}"
        for title, entries in sections.items()
    )
    Path(__file__).with_name(f"{commit}.json").write_text(f"{{\n{text}\n}}\n")


if __name__ == "__main__":
    record(sys.argv[1])
