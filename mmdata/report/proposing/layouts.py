"""Which builder and column map fit a file's rows, going by the names of its columns and what they hold."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mmdata.errors import Code, DataError, located
from mmdata.io.rows.cell_numbers import number_of
from mmdata.io.rows.rows import Rows
from mmdata.report.proposing.columns import ID_NAME, USUAL_NAMES, FreeColumns, folded, kinds_of_columns
from mmdata.report.proposing.media_paths import find_media_paths
from mmdata.transforms.messages.templates import as_literal, can_be_named

_CLASS_NAMES = ("label", "class", "category")
_CAPTION_NAMES = ("caption", "description", "text")
_CELLS_TO_TELL_NUMBERS = 20


@dataclass
class Layout:
    """A builder that fits the rows. `arguments` are those other than its source and `column_map`."""

    name: str
    builder: str
    column_map: dict[str, str | None]
    arguments: dict[str, Any] = field(default_factory=dict)
    may_have_images: bool = False
    may_have_meshes: bool = False
    is_guess: bool = False
    is_class_folder: bool = False
    asks_for_numbers: bool = False
    templates: dict[str, str] = field(default_factory=dict)
    # What the user must hear if a column stays unread.
    cautions: dict[str, str] = field(default_factory=dict)


def recognise_layout(
    rows: Rows, *, names_columns: bool = False, names_builder: bool = False
) -> Layout | None:
    """The flags say what the user's overrides name. With either, only the media may be left to find."""
    kinds, part_types = kinds_of_columns(rows)
    columns = FreeColumns(kinds)
    media = {kind: columns.holding(kind) or columns.named(kind) for kind in ("image", "mesh")}
    has_media = any(media.values())
    layout = (
        _preference_layout(columns)
        or _chat_layout(columns)
        or (None if names_builder else _layout_without_question(rows, columns, has_media))
        or _instruct_layout(columns, has_media)
    )
    if layout is None:
        text = columns.named("text") or (columns.texts()[0] if len(columns.texts()) == 1 else None)
        if text is not None and not (has_media or names_columns):
            return Layout("plain text", "text_completion_dataset", {}, {"column": text})
        if not (names_columns or names_builder):
            return None
        layout = Layout("the columns given", "multimodal_instruct_dataset", {})
    layout.column_map |= {kind: column for kind, column in media.items() if column is not None}
    layout.may_have_images = media["image"] is not None or any("image" in each for each in part_types)
    layout.may_have_meshes = media["mesh"] is not None or bool(part_types & {"mesh", "mesh_url", "point"})
    for column, kind in kinds.items():
        if kind in media:
            layout.cautions[column] = (
                "holds media that the model will not see: join them in one column's list"
            )
        elif kind == "flag" and folded(column) == "label":
            layout.cautions[column] = "may mark bad answers: check that none of those is trained on"
    return layout


def class_folder_layout(kind: str) -> Layout:
    templates = {"input": "What is this?", "output": "{label}"}
    layout = Layout(
        f"a class of {kind} files in each sub-folder",
        "multimodal_instruct_dataset",
        {},
        is_class_folder=True,
        templates=templates,
    )
    layout.may_have_images, layout.may_have_meshes = kind == "image", kind == "mesh"
    return layout


def _preference_layout(columns: FreeColumns) -> Layout | None:
    if columns.find("chosen") is None or columns.find("rejected") is None:
        return None
    sides = {side: columns.named(side) for side in ("chosen", "rejected")}
    # Beside a prompt, a column of turns may be a copy of the chosen side.
    prompt = columns.named("prompt") or columns.holding("sharegpt", "openai") or columns.named("input")
    return Layout("preference pairs", "preference_dataset", sides | _chat_extras(columns, prompt=prompt))


@located(code=Code.UNKNOWN_LAYOUT)
def _chat_layout(columns: FreeColumns) -> Layout | None:
    if (column := columns.holding("sharegpt", "openai")) is None:
        return None
    style = columns.kinds[column]
    answer = columns.find("output")
    if answer is not None and folded(column) in USUAL_NAMES["input"]:
        raise DataError(
            f"the turns in {column!r} seem to have their answer in {answer!r}, and a chat is read from one "
            "column: join the two in a column named 'messages'"
        )
    name = "ShareGPT conversations" if style == "sharegpt" else "OpenAI messages"
    arguments = {"conversation_column": column, "conversation_style": style}
    return Layout(name, "chat_dataset", _chat_extras(columns), arguments)


def _chat_extras(columns: FreeColumns, **others: str | None) -> dict[str, str | None]:
    found = others | {part: columns.named(part) for part in ("system", "tools")}
    return {part: column for part, column in found.items() if column is not None}


def _layout_without_question(rows: Rows, columns: FreeColumns, has_media: bool) -> Layout | None:
    """Word the question for media with a class, a caption, or numbers such as those of a simulation."""
    if columns.find("input") or (not has_media and columns.find("text")):
        return None
    paths = None if has_media else find_media_paths(rows)
    if not has_media and paths is None:
        return None
    templates = {paths.kind: paths.template} if paths else {}
    free = [each for each in columns.free() if not (paths and each == paths.column)]
    free = [each for each in free if not ID_NAME.fullmatch(each) and folded(each) != "split"]
    numbers = [each for each in free if _holds_numbers(rows, each)]
    words = [each for each in free if columns.kinds[each] == "text" and each not in numbers]
    known = (*_CAPTION_NAMES, *_CLASS_NAMES, *USUAL_NAMES["output"])
    named = [each for name in known for each in words + numbers if folded(each) == name]
    answer = next(iter(named + numbers[-1:] + words), None)
    may_hold_question = len(words) > 1 or (named and set(words) - {answer})
    if answer is None or may_hold_question or not all(map(can_be_named, [answer, *numbers])):
        return None
    if folded(answer) in _CAPTION_NAMES:
        name, question = "captions", "Describe this."
    elif answer not in numbers or folded(answer) in _CLASS_NAMES:
        name, question = "labels", "What is this?"
    else:
        given = ", ".join(f"{as_literal(each)} {{{each}}}" for each in numbers if each != answer)
        name, question = "numbers", f"What is {as_literal(answer)}{f' at {given}' if given else ''}?"
    templates = {"input": question, "output": f"{{{answer}}}", **templates}
    is_guess = paths is not None or name == "numbers" or not named
    return Layout(
        f"media with {name}",
        "multimodal_instruct_dataset",
        {},
        is_guess=is_guess,
        asks_for_numbers=name == "numbers",
        templates=templates,
    )


def _holds_numbers(rows: Rows, column: str) -> bool:
    """Whether most of the first cells are numbers. The report lists the rows of any that are not."""
    first, n_numbers = rows.numbers[:_CELLS_TO_TELL_NUMBERS].tolist(), 0
    for number in first:
        with suppress(DataError), rows.reading(number) as row:
            number_of(row.get(column))
            n_numbers += 1
    return 2 * n_numbers > len(first)


def _instruct_layout(columns: FreeColumns, has_media: bool) -> Layout | None:
    if all(columns.find(part) for part in ("instruction", "context", "output")):
        parts = {"instruction": "instruction", "input": "context", "output": "output"}
        column_map = {key: columns.named(part) for key, part in parts.items()}
        return Layout(
            "Alpaca columns", "alpaca_dataset", column_map, {"masking_strategy": "train_on_assistant"}
        )
    if columns.find("text") and not (columns.find("input") or columns.find("output") or has_media):
        return None
    column_map = {part: columns.named(part) for part in ("input", "output")}
    if column_map["output"] is None and folded(column_map["input"] or "") == "q":
        column_map["output"] = columns.named("a")
    missing = [part for part, column in column_map.items() if column is None]
    if missing and len(columns.texts()) != len(missing):
        return None
    column_map |= dict(zip(missing, columns.texts(), strict=False))
    return Layout("instruct columns", "multimodal_instruct_dataset", column_map, is_guess=bool(missing))
