"""Writes the bodies of api.md and commands.md from the code, as Sphinx reads them."""

import inspect
import re
from pathlib import Path

import typer
from sphinx.util.inspect import signature, stringify_signature

import mmdata
from mmdata.cli.main import app as command_line

# The folder of mmdata/ that a public name comes from gives its section.
SECTIONS = {
    "builders": "Builders",
    "datasets": "Datasets",
    "batching": "Batches",
    "messages": "Messages",
    "transforms": "Message and model transforms",
    "mesh": "Meshes",
    "mesh transforms": "Mesh transforms",
    "io": "Reading files",
    "store": "The store",
    "memmap": "Tensor trees",
    "models": "Models",
    "training": "Training",
    "evaluation": "Metrics",
    "runs": "Runs",
    "errors": "Errors",
}
# These lead their sections, since other docstrings refer to them.
FIRST = ("multimodal_instruct_dataset", "multimodal_chat_dataset", "SFTDataset", "Message", "Mesh", "prepare")


def api_markdown():
    entries = {section: [] for section in SECTIONS}
    stub = Path(mmdata.__file__).with_suffix(".pyi").read_text()
    imports = re.findall(r"^from \.(\w+)\S* import [(\s]*\w+ as (\w+)", stub, re.MULTILINE)
    for folder, name in sorted(imports, key=lambda each: (*FIRST, each[1]).index(each[1])):
        entries[folder].append(_entry(mmdata, name))
    entries["mesh transforms"] = [_entry(mmdata.transforms, name) for name in mmdata.transforms.__all__]
    return "".join(
        f"\n## {title}\n\n```{{eval-rst}}\n{''.join(entries[section])}```\n"
        for section, title in SECTIONS.items()
    )


def public_members(cls):
    """The methods and properties that mmdata gives a class, its own or inherited, other than overrides."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("mmdata.")]
    theirs = {name for base in cls.__mro__ if base not in ours for name in vars(base)}
    members = {name: member for base in ours[::-1] for name, member in vars(base).items()}
    return [
        name
        for name, member in members.items()
        if (inspect.isroutine(member) or isinstance(member, property))
        and (member.__doc__ if name == "__call__" else not name.startswith("_") and name not in theirs)
    ]


def _entry(module, name):
    value, full_name = getattr(module, name), f"{module.__name__}.{name}"
    if inspect.isclass(value):
        members = public_members(value)
        options = f"   :members: {', '.join(members)}\n" if members else ""
        options += "   :special-members: __call__\n" * ("__call__" in members)
        return f".. autoclass:: {full_name}\n{options}\n"
    if inspect.isfunction(value):
        return f".. autofunction:: {full_name}\n\n"
    return f".. py:data:: {full_name}\n   :value: {value!r}\n\n   {DATA[name]}\n\n"


# Values have no docstrings.
DATA = {
    "CROSS_ENTROPY_IGNORE_IDX": "The label of a token that has no loss.",
    "Role": "Who speaks in a message. `ipython` is a tool.",
}


def commands_markdown():
    group = typer.main.get_command(command_line)
    return "".join(_command(name, command) for name, command in group.commands.items())


def _command(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    usage = " ".join([*map(_usage, arguments), *["[OPTIONS]"] * (len(arguments) < len(command.params))])
    rows = "".join(f"| `{_label(each)}` | {_meaning(each)} |\n" for each in command.params)
    return (
        f"\n## {name}\n\n```text\nmmdata {name} {usage}\n```\n\n{inspect.cleandoc(command.help)}\n\n"
        f"| argument | meaning |\n|---|---|\n{rows}"
    )


def _label(parameter):
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


def _usage(parameter):
    repeats = "..." if parameter.multiple or parameter.nargs == -1 else ""
    return (_label(parameter) if parameter.required else f"[{_label(parameter)}]") + repeats


def _meaning(parameter):
    has_default = parameter.default is not None and parameter.default is not False
    meaning = parameter.help + (f" Default: `{parameter.default}`." if has_default else "")
    return meaning.replace("|", "\\|")


def constructor_signature(app, what, name, cls, *_):
    """That of `__init__`, where autodoc prefers `__new__`. A class with private arguments shows none."""
    if what != "class" or not inspect.isfunction(cls.__init__):
        return None
    found = signature(cls.__init__, bound_method=True)
    if any(name.startswith("_") for name in found.parameters):
        return "", None
    return stringify_signature(found, show_return_annotation=False, unqualified_typehints=True), None


def append_generated(app, page, source):
    if generate := {"api": api_markdown, "commands": commands_markdown}.get(page):
        source[0] += generate()
        app.env.note_reread()


def setup(app):
    app.connect("source-read", append_generated)
    app.connect("autodoc-process-signature", constructor_signature)
    return {"parallel_read_safe": True}
