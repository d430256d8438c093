"""Rows that stand twice, and what the held-out rows share with the training rows, both by content."""

from collections.abc import Iterator
from pathlib import Path

import xxhash

from mmdata.errors import DataError
from mmdata.messages.message import Message
from mmdata.report.findings import Place, Remark
from mmdata.report.media import Facts
from mmdata.report.watching import Visit
from mmdata.store.format.records import digest


class Repeats:
    """It must see the training split first."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, Place]] = {}
        self._trained_rows: dict[int, Place] = {}
        self._trained_media: dict[int, Place] = {}

    def remarks(self, visit: Visit, split: str, is_held_out: bool) -> Iterator[tuple[str, Remark]]:
        """Each with its cause."""
        place = visit.place
        if len(visit.read) == 2 and _contents(visit.read[0], visit) == _contents(visit.read[1], visit):
            cause = "the chosen and the rejected answer are the same"
            yield cause, Remark(split, *place, cause)
        if (row := _digest_of_row(visit)) is not None:
            seen = self._rows.setdefault(split, {} if is_held_out else self._trained_rows)
            if (first := seen.setdefault(row, place)) is not place:
                yield "duplicate rows", Remark(split, *place, f"the same as {_named(first, place)}")
            if is_held_out and (trained := self._trained_rows.get(row)):
                reason = f"the same as training {_named(trained, place)}"
                yield "held-out rows that are also trained on", Remark(split, *place, reason)
        for facts in {facts.digest: facts for _, facts in visit.media}.values():
            if not is_held_out:
                self._trained_media.setdefault(facts.digest, place)
            elif trained := self._trained_media.get(facts.digest):
                yield _shared(facts, split, place, trained)


def _shared(facts: Facts, split: str, place: Place, trained: Place) -> tuple[str, Remark]:
    plural = "images" if facts.kind == "image" else "meshes"
    reason = f"the same {facts.kind} as in training {_named(trained, place)}"
    return f"held-out {plural} that are also trained on", Remark(split, *place, reason, file=facts.file)


def _named(other: Place, here: Place) -> str:
    is_elsewhere = other.data_file is not None and other.data_file != here.data_file
    return f"row {other.row}" + (f" of {Path(other.data_file or '').name}" if is_elsewhere else "")


def _digest_of_row(visit: Visit) -> int | None:
    """Columns that are not read, such as an id, make no difference."""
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
        (message.role, [digests.get(id(part["content"]), part["content"]) for part in message.content])
        for message in messages
    ]
