"""The rows of one held-out set, checked before a model is loaded, and the plan of their shuffles."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.building import without_length_limit
from mmdata.config.requirements import ModelRequirements, SampleChecks, held_out_rows
from mmdata.datasets.preference import PreferenceDataset
from mmdata.datasets.sample import finish_sample
from mmdata.errors import DataError, located
from mmdata.evaluation.generation import Answerer
from mmdata.evaluation.held_out import HeldOutRow, references_of
from mmdata.evaluation.shuffling import MediaShuffle, Place
from mmdata.messages.message import meshes_of
from mmdata.progress import with_progress

_PLURALS = {"image": "images", "mesh": "meshes"}
# For each row, and each position among its media, the place of the image or mesh that replaces it.
Donors = Mapping[int, Mapping[int, Place]]


class CheckedRows:
    """Reads and checks every row when it is made. After that, it gives any row as a conversation.

    Attributes:
        transform: The rows' model transform, without its length limit.
        texts: Each row's question and expected answer.
        references: Each row's reference answers, which most rows lack.
        donors: The plan of each possible shuffle, under "images" or "meshes".
        has_meshes: Whether any row gives the model a mesh.
        has_pairs: Whether the rows are preference pairs, whose chosen side is answered and scored.
    """

    def __init__(
        self,
        dataset: Any,
        mesh_inputs: MeshInputs,
        *,
        max_new_tokens: int,
        seed: int,
        limit: int | None,
        name: str,
    ) -> None:
        self._rows, self._name = held_out_rows(dataset, limit), name
        are_pairs = {isinstance(leaf, PreferenceDataset) for leaf, _ in self._rows}
        if len(are_pairs) > 1:
            raise DataError("either all held-out rows must be preference pairs, or none")
        self.has_pairs = are_pairs.pop()
        transform = self._rows[0][0].model_transform
        self.transform = without_length_limit(transform)
        self.answerer = Answerer(self.transform, mesh_inputs)
        self.texts: list[tuple[str, str]] = []
        self.references: list[list[str]] = []
        self.donors: dict[str, Donors] = {}
        self.has_meshes = False
        self._check(mesh_inputs, getattr(transform, "max_seq_len", None), max_new_tokens, seed)

    def conversation(self, index: int, donors: Donors, side: str = "chosen") -> dict[str, Any]:
        """Return the model transform's input for a row, with the media that `donors` names for it."""
        others = {own: self._row(row).media[at] for own, (row, at) in donors.get(index, {}).items()}
        return self._row(index, side).conversation(others)

    def sample(self, chat: dict[str, Any]) -> dict[str, Any]:
        return finish_sample(self.transform(chat), meshes_of(chat["messages"]))

    def batches(self, size: int) -> list[list[int]]:
        """Batch the rows. A shuffle changes all rows of a batch or none, so it can skip whole batches."""
        groups = defaultdict(list)
        for row in range(len(self._rows)):
            groups[tuple(row in donors for donors in self.donors.values())].append(row)
        return [rows[start : start + size] for rows in groups.values() for start in range(0, len(rows), size)]

    def warn(self, message: str) -> None:
        warnings.warn(f"in the set {self._name!r}, {message}" if self._name else message, stacklevel=1)

    def _row(self, index: int, side: str = "chosen") -> HeldOutRow:
        return HeldOutRow(*self._rows[index], side)

    def _check(
        self, mesh_inputs: MeshInputs, max_seq_len: int | None, max_new_tokens: int, seed: int
    ) -> None:
        shuffles = {kind: MediaShuffle() for kind in _PLURALS}
        checks, requirements = SampleChecks(self.transform), ModelRequirements(mesh_inputs)
        lengths, answer_lengths = [], []
        for index in with_progress(range(len(self._rows)), "Checking held-out rows"):
            with located(row=index):
                row = self._row(index)
                chat = row.conversation({})
                sample = self.sample(chat)
                sides = [sample, self._rejected_sample(index, row)] if self.has_pairs else [sample]
                for side in sides:
                    checks.check_meshes(side, requirements)
                    checks.check_sample(side, requirements)
                self.references.append(references_of(*self._rows[index]))
                for position, item in enumerate(row.media):
                    kind, form = item.source["type"], item.parts[0]["type"]
                    shuffles[kind].add((index, position), form, item.digests(mesh_inputs))
            self.texts.append(row.question_and_answer())
            self.has_meshes |= any(side.get("meshes") for side in sides)
            lengths.append(max(len(side["tokens"]) for side in sides))
            answer_lengths.append(self._answer_length(chat, len(sample["tokens"]), self.texts[-1][1]))
        self._warn_of_long(lengths, "max_seq_len", max_seq_len, "rows", "They are scored uncut")
        self._warn_of_long(
            answer_lengths, "max_new_tokens", max_new_tokens, "answers", "Raise it to match them"
        )
        for kind, shuffle in shuffles.items():
            self._plan_shuffle(_PLURALS[kind], shuffle, seed)

    def _rejected_sample(self, index: int, chosen: HeldOutRow) -> dict[str, Any]:
        rejected = self._row(index, "rejected")
        if [item.source["type"] for item in rejected.media] != [item.source["type"] for item in chosen.media]:
            raise DataError("the two sides of a held-out pair must have their images and meshes in one order")
        return self.sample(rejected.conversation({}))

    def _answer_length(self, chat: dict[str, Any], n_tokens: int, answer: str) -> int:
        """Count the tokens to generate. Reasoning is not scored, but the answer comes only after it."""
        last_turn = takewhile(lambda message: message.role == "assistant", reversed(chat["messages"]))
        if any(message.reasoning for message in last_turn):
            return n_tokens - len(self.answerer.prompt(chat)["tokens"])
        return len(self.transform.tokenizer.encode(answer.strip(), add_special_tokens=False))

    def _warn_of_long(self, lengths: list[int], name: str, limit: int | None, what: str, advice: str) -> None:
        if limit is not None and (count := sum(length > limit for length in lengths)):
            self.warn(
                f"{count} of {len(lengths)} held-out {what} are longer than {name}={limit}, "
                f"with up to {max(lengths)} tokens. {advice}"
            )

    def _plan_shuffle(self, plural: str, shuffle: MediaShuffle, seed: int) -> None:
        donors = shuffle.donors(seed)
        if donors:
            self.donors[plural] = donors
        if n_kept := shuffle.n_rows - len(donors):
            outcome = "They keep their own" if donors else f"There are no scores with {plural} shuffled"
            self.warn(
                f"the {plural} of {n_kept} of {len(self._rows)} held-out rows cannot be shuffled, "
                f"since no other row has different ones. {outcome}"
            )
