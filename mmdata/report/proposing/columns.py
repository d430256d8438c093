"""What a file's columns hold, going by their names and their first cells."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from PIL import Image

from mmdata.errors import DataError
from mmdata.io.meshes.formats import FORMATS, recognise
from mmdata.io.rows.folder_listing import IMAGE_SUFFIXES
from mmdata.io.rows.row import is_null
from mmdata.io.rows.rows import Rows
from mmdata.progress import with_progress
from mmdata.transforms.messages.columns import parsed

# The usual names of each part, the likeliest first.
USUAL_NAMES = {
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
ID_NAME = re.compile(r"(?i)(.*[\W_])?(id|idx|index|uuid)")
_SUFFIX = re.compile(r"\.(\w{2,5})(?:[?#]\S*)?\s*$")
_MAX_SAMPLED_CELLS = 200


class FreeColumns:
    """Finds columns by their name or by the kind of their values, and hands out each only once."""

    def __init__(self, kinds: dict[str, str]) -> None:
        self.kinds = kinds
        self._free = list(kinds)

    def find(self, part: str) -> str | None:
        return next((each for name in USUAL_NAMES[part] for each in self._free if folded(each) == name), None)

    def named(self, part: str) -> str | None:
        return self._take(self.find(part))

    def holding(self, *kinds: str) -> str | None:
        found = [column for column in self._free if self.kinds[column] in kinds]
        usual = self.find(kinds[0] if kinds[0] in USUAL_NAMES else "turns")
        return self._take(usual if usual in found else next(iter(found), None))

    def free(self) -> list[str]:
        return list(self._free)

    def texts(self) -> list[str]:
        return [each for each in self._free if self.kinds[each] == "text" and not ID_NAME.fullmatch(each)]

    def _take(self, column: str | None) -> str | None:
        if column is not None:
            self._free.remove(column)
        return column


def field_of_rows(rows: Rows) -> str | None:
    """Return the key that holds the rows, where a JSON file is one object around them."""
    if len(rows.numbers) != 1:
        return None
    with suppress(DataError), rows.reading(0) as row:
        keys = [key for key, cell in row.items() if isinstance(cell, list)]
        lists = [key for key in keys if _kind_of_cell(row[key], set()) == "records"]
        return lists[0] if len(lists) == 1 else None
    return None


def kinds_of_columns(rows: Rows) -> tuple[dict[str, str], set[str]]:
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
    return (
        kind in ("image", "mesh")
        and has_words
        and folded(column) in USUAL_NAMES["input"] + USUAL_NAMES["output"]
    )


def folded(column: str) -> str:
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
