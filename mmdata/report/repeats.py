"""Find duplicate rows, and held-out data that is also trained on, by their content."""

from collections.abc import Iterator
from pathlib import Path

import xxhash

from mmdata.errors import Code, DataError
from mmdata.messages.message import Message
from mmdata.report.findings import Place
from mmdata.report.watching import Visit
from mmdata.store.format.records import digest


class Repeats:
    """Finds repeated rows and media. It must see the training split first."""

    def __init__(self) -> None:
        self._trained_rows: dict[int, Place] = {}
        self._held_out_rows: dict[int, Place] = {}
        self._trained_media: dict[int, Place] = {}

    def find(self, visit: Visit, is_held_out: bool) -> Iterator[tuple[Code, str, str | None]]:
        """Yield a warning's code, its reason and the media file for each thing that the row repeats."""
        place = visit.place
        if len(visit.read) == 2 and _contents(visit.read[0], visit) == _contents(visit.read[1], visit):
            yield Code.EQUAL_ANSWERS, "", None
        if (row := _digest_of_row(visit)) is not None:
            seen = self._held_out_rows if is_held_out else self._trained_rows
            if (first := seen.setdefault(row, place)) is not place:
                yield Code.DUPLICATE_ROW, f"the same as {_row_name(first, place)}", None
            if is_held_out and (trained := self._trained_rows.get(row)):
                yield Code.LEAKED_ROW, f"the same as training {_row_name(trained, place)}", None
        for facts in {facts.digest: facts for _, facts in visit.media}.values():
            if not is_held_out:
                self._trained_media.setdefault(facts.digest, place)
            elif trained := self._trained_media.get(facts.digest):
                code = Code.LEAKED_IMAGE if facts.kind == "image" else Code.LEAKED_MESH
                yield code, f"the same {facts.kind} as in training {_row_name(trained, place)}", facts.file


def _row_name(other: Place, here: Place) -> str:
    is_elsewhere = other.data_file is not None and other.data_file != here.data_file
    return f"row {other.row}" + (f" of {Path(other.data_file or '').name}" if is_elsewhere else "")


def _digest_of_row(visit: Visit) -> int | None:
    """Hash the row's messages and media, so that unread columns, such as an id, make no difference."""
    if visit.read:
        contents = [visit.tools, *(_contents(messages, visit) for messages in visit.read)]
        return xxhash.xxh3_64_intdigest(ascii(contents).encode())
    try:
        return int.from_bytes(digest(visit.sample)[:8])
    except DataError:  # It holds objects that cannot be compared.
        return None


def _contents(messages: list[Message], visit: Visit) -> list[object]:
    digests = {id(medium): facts.digest for medium, facts in visit.media}
    return [
        (
            message.role,
            message.reasoning,
            [digests.get(id(part["content"]), part["content"]) for part in message.content],
        )
        for message in messages
    ]
