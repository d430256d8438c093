"""Which builder and column map fit a file's rows, going by the names of its columns and what they hold."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from mmdata.errors import Code, DataError, located
from mmdata.io.meshes.formats import FORMATS, recognise
from mmdata.io.rows.cell_numbers import number_of
from mmdata.io.rows.folder_listing import IMAGE_SUFFIXES
from mmdata.io.rows.row import is_null
from mmdata.io.rows.rows import Rows
from mmdata.progress import with_progress
from mmdata.report.media_paths import find_media_paths
from mmdata.transforms.messages.columns import parsed
from mmdata.transforms.messages.templates import as_literal, can_be_named

# The usual names of each part, the likeliest first.
_NAMES = {
    "instruction": ("instruction", "question", "prompt", "query"),
    "context": ("input", "context"),
    "input": (
        *("input", "question", "instruction", "prompt", "query", "problem", "user", "human"),
        *("inputs", "q"),
    ),
    "output": (
        *("output", "answer", "response", "completion", "target", "solution", "assistant", "reply"),
        *("caption", "outputs", "label"),
    ),
    # Beside anything but "q", this is one of several choices.
    "a": ("a",),
    "chosen": ("chosen", "chosenresponse", "responsechosen", "preferred", "accepted", "responsej"),
    "rejected": ("rejected", "rejectedresponse", "responserejected", "dispreferred", "responsek"),
    "prompt": ("prompt",),
    "turns": ("messages", "conversations", "conversation"),
    "system": ("system", "systemprompt"),
    "tools": ("tools",),
    "text": ("text", "content", "document", "article", "page"),
    "image": ("image", "images", "picture", "pictures", "photo", "img", "imagepath", "imageurl"),
    "mesh": ("mesh", "meshes", "geometry", "pointcloud", "meshpath"),
}
_ID_NAME = re.compile(r"(?i)(.*[\W_])?(id|idx|index|uuid)")
_SUFFIX = re.compile(r"\.(\w{2,5})(?:[?#]\S*)?\s*$")
_CLASS_NAMES = ("label", "class", "category")
_CAPTION_NAMES = ("caption", "description", "text")
_MAX_SAMPLED_CELLS = 200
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
    kinds, part_types = _kinds_of_columns(rows)
    columns = _FreeColumns(kinds)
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
        elif kind == "flag" and _folded(column) == "label":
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


def field_of_rows(rows: Rows) -> str | None:
    """Return the key that holds the rows, where a JSON file is one object around them."""
    if len(rows.numbers) != 1:
        return None
    with suppress(DataError), rows.reading(0) as row:
        keys = [key for key, cell in row.items() if isinstance(cell, list)]
        lists = [key for key in keys if _kind_of_cell(row[key], set()) == "records"]
        return lists[0] if len(lists) == 1 else None
    return None


class _FreeColumns:
    """Finds columns by their name or by the kind of their values, and hands out each only once."""

    def __init__(self, kinds: dict[str, str]) -> None:
        self.kinds = kinds
        self._free = list(kinds)

    def find(self, part: str) -> str | None:
        return next((each for name in _NAMES[part] for each in self._free if _folded(each) == name), None)

    def named(self, part: str) -> str | None:
        return self._take(self.find(part))

    def holding(self, *kinds: str) -> str | None:
        found = [column for column in self._free if self.kinds[column] in kinds]
        usual = self.find(kinds[0] if kinds[0] in _NAMES else "turns")
        return self._take(usual if usual in found else next(iter(found), None))

    def free(self) -> list[str]:
        return list(self._free)

    def texts(self) -> list[str]:
        return [each for each in self._free if self.kinds[each] == "text" and not _ID_NAME.fullmatch(each)]

    def _take(self, column: str | None) -> str | None:
        if column is not None:
            self._free.remove(column)
        return column


def _preference_layout(columns: _FreeColumns) -> Layout | None:
    if columns.find("chosen") is None or columns.find("rejected") is None:
        return None
    sides = {side: columns.named(side) for side in ("chosen", "rejected")}
    # Beside a prompt, a column of turns may be a copy of the chosen side.
    prompt = columns.named("prompt") or columns.holding("sharegpt", "openai") or columns.named("input")
    return Layout("preference pairs", "preference_dataset", sides | _chat_extras(columns, prompt=prompt))


@located(code=Code.UNKNOWN_LAYOUT)
def _chat_layout(columns: _FreeColumns) -> Layout | None:
    if (column := columns.holding("sharegpt", "openai")) is None:
        return None
    style = columns.kinds[column]
    answer = columns.find("output")
    if answer is not None and _folded(column) in _NAMES["input"]:
        raise DataError(
            f"the turns in {column!r} seem to have their answer in {answer!r}, and a chat is read from one "
            "column: join the two in a column named 'messages'"
        )
    name = "ShareGPT conversations" if style == "sharegpt" else "OpenAI messages"
    arguments = {"conversation_column": column, "conversation_style": style}
    return Layout(name, "chat_dataset", _chat_extras(columns), arguments)


def _chat_extras(columns: _FreeColumns, **others: str | None) -> dict[str, str | None]:
    found = others | {part: columns.named(part) for part in ("system", "tools")}
    return {part: column for part, column in found.items() if column is not None}


def _layout_without_question(rows: Rows, columns: _FreeColumns, has_media: bool) -> Layout | None:
    """Word the question for media with a class, a caption, or numbers such as those of a simulation."""
    if columns.find("input") or (not has_media and columns.find("text")):
        return None
    paths = None if has_media else find_media_paths(rows)
    if not has_media and paths is None:
        return None
    templates = {paths.kind: paths.template} if paths else {}
    free = [each for each in columns.free() if not (paths and each == paths.column)]
    free = [each for each in free if not _ID_NAME.fullmatch(each) and _folded(each) != "split"]
    numbers = [each for each in free if _holds_numbers(rows, each)]
    words = [each for each in free if columns.kinds[each] == "text" and each not in numbers]
    known = (*_CAPTION_NAMES, *_CLASS_NAMES, *_NAMES["output"])
    named = [each for name in known for each in words + numbers if _folded(each) == name]
    answer = next(iter(named + numbers[-1:] + words), None)
    may_hold_question = len(words) > 1 or (named and set(words) - {answer})
    if answer is None or may_hold_question or not all(map(can_be_named, [answer, *numbers])):
        return None
    if _folded(answer) in _CAPTION_NAMES:
        name, question = "captions", "Describe this."
    elif answer not in numbers or _folded(answer) in _CLASS_NAMES:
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


def _instruct_layout(columns: _FreeColumns, has_media: bool) -> Layout | None:
    if all(columns.find(part) for part in ("instruction", "context", "output")):
        parts = {"instruction": "instruction", "input": "context", "output": "output"}
        column_map = {key: columns.named(part) for key, part in parts.items()}
        return Layout(
            "Alpaca columns", "alpaca_dataset", column_map, {"masking_strategy": "train_on_assistant"}
        )
    if columns.find("text") and not (columns.find("input") or columns.find("output") or has_media):
        return None
    column_map = {part: columns.named(part) for part in ("input", "output")}
    if column_map["output"] is None and _folded(column_map["input"] or "") == "q":
        column_map["output"] = columns.named("a")
    missing = [part for part, column in column_map.items() if column is None]
    if missing and len(columns.texts()) != len(missing):
        return None
    column_map |= dict(zip(missing, columns.texts(), strict=False))
    return Layout("instruct columns", "multimodal_instruct_dataset", column_map, is_guess=bool(missing))


def _kinds_of_columns(rows: Rows) -> tuple[dict[str, str], set[str]]:
    """Return the commonest kind among each column's first values, and the part types in any turns there."""
    seen: dict[str, Counter[str]] = {column: Counter() for column in rows.column_names}
    part_types: set[str] = set()
    for position in with_progress(range(len(rows.numbers)), "Looking at the columns"):
        if position >= _MAX_SAMPLED_CELLS and all(seen.values()):
            break
        with suppress(DataError), rows.reading(int(rows.numbers[position])) as row:
            for column, cell in row.items():
                if seen[column].total() < _MAX_SAMPLED_CELLS and (kind := _kind_of_cell(cell, part_types)):
                    seen[column]["text" if _is_a_sentence(column, cell, kind) else kind] += 1
    commonest = {column: max(kinds, key=kinds.__getitem__, default="empty") for column, kinds in seen.items()}
    return commonest, part_types


def _is_a_sentence(column: str, cell: object, kind: str) -> bool:
    """Whether the cell is a question or an answer that merely ends in a file's name."""
    has_words = isinstance(cell, str) and len(cell.split()) > 1
    return kind in ("image", "mesh") and has_words and _folded(column) in _NAMES["input"] + _NAMES["output"]


def _folded(column: str) -> str:
    return re.sub(r"[\W_]", "", column).casefold()


def _kind_of_cell(cell: Any, part_types: set[str]) -> str | None:
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(DataError):
            cell = parsed(cell, "the list")
    if isinstance(cell, list | tuple):
        if cell and isinstance(cell[0], Mapping) and (style := _style_of(cell[0])):
            part_types.update(_part_types(cell))
            return style
        kind = _kind_of_cell(cell[0], part_types) if cell else None
        return {"text": "other", "flag": "other", "record": "records"}.get(kind or "", kind)
    if isinstance(cell, Mapping):
        if cell.keys() & {"bytes", "path"}:
            return _kind_of_cell(cell.get("path") or cell.get("bytes"), part_types)
        return "record"
    if isinstance(cell, bytes):
        return "mesh" if recognise(cell) else "image"
    if isinstance(cell, str):
        return _kind_of_text(cell) if cell.strip() else None
    if isinstance(cell, bool):
        return "flag"
    return None if is_null(cell) else "image" if isinstance(cell, Image.Image) else "other"


def _kind_of_text(text: str) -> str:
    if text.startswith("data:image/"):
        return "image"
    is_name = len(text.split()) <= 3 or "/" in text or "\\" in text
    suffix = match[1].lower() if is_name and "\n" not in text and (match := _SUFFIX.search(text)) else None
    return "image" if suffix in IMAGE_SUFFIXES else "mesh" if suffix in FORMATS else "text"


def _style_of(turn: Mapping[str, Any]) -> str | None:
    return "sharegpt" if turn.get("from") else "openai" if turn.get("role") else None


def _part_types(turns: Iterable[Any]) -> Iterable[str]:
    for turn in (each for each in turns if isinstance(each, Mapping)):
        content = turn.get("content") or turn.get("value")
        parts = content if isinstance(content, list) else [content]
        yield from (str(part.get("type")) for part in parts if isinstance(part, Mapping))
        yield from ["image"] if turn.get("images") else ()
