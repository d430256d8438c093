"""Takes a split's rows one by one into its figures, problems, warnings and examples."""

import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mmdata.config.requirements import ModelRequirements, SampleChecks, last_answer
from mmdata.datasets.sample import Sample, one_side
from mmdata.datasets.sizes import size_of
from mmdata.errors import DataError, StoreError
from mmdata.report.examples import Examples
from mmdata.report.findings import Place, Remark, Split
from mmdata.report.media import Facts, facts_of
from mmdata.report.remarks import Remarks
from mmdata.report.repeats import Repeats
from mmdata.report.tally import MediaTally, TokenTally, count_cut, count_trained
from mmdata.report.watching import Visit
from mmdata.transforms.meshes.compose import apply_transform
from mmdata.transforms.messages.chosen_rejected import SIDES

_MEDIA_TAG = re.compile("<(?:image|mesh|point)>")


@dataclass
class SurveyState:
    """What the splits of a report share."""

    checks: SampleChecks
    has_tokens: bool
    has_pairs: bool = False
    problems: Remarks = field(default_factory=Remarks)
    warnings: Remarks = field(default_factory=Remarks)
    repeats: Repeats = field(default_factory=Repeats)


class SplitReader:
    """Adds the rows of one split to a report. A bad row counts in no figure."""

    def __init__(
        self, split: Split, requirements: ModelRequirements, state: SurveyState, examples: Examples
    ) -> None:
        self._split, self._requirements, self._state, self._examples = split, requirements, state, examples
        self._tokens = TokenTally()
        self._media = {"image": MediaTally(), "mesh": MediaTally()}
        self._changed_meshes = MediaTally()

    def add(self, visit: Visit) -> None:
        if visit.error is not None or visit.sample is None:
            self._add_error(visit.error, visit)
            return
        try:
            sides = _sides_of(visit.sample)
            for messages in visit.read if self._requirements.is_evaluated else ():
                last_answer(messages)
            for sample in sides.values():
                self._state.checks.check_meshes(sample, self._requirements)
                self._state.checks.check_sample(sample, self._requirements)
        except Exception as error:  # The collator takes samples to be well formed, and a user's may not be.
            self._add_error(error, visit)
        else:
            self._add_good_row(visit, sides)

    def add_bad_row(self, error: DataError | StoreError, place: Place | None = None) -> None:
        self._split.checked += 1
        self._split.bad += 1
        self._state.problems.add(Remark.of(error, self._split.name, place))

    def _add_error(self, raised: Any, visit: Visit) -> None:
        is_ours = isinstance(raised, DataError | StoreError)
        error = raised if is_ours else DataError(f"{type(raised).__name__} was raised: {raised}")
        if _concerns_a_mesh(raised):
            files = [facts.file for _, facts in visit.media if facts.kind == "mesh"]
            error.column = error.column or visit.mesh_column
            if len(files) == 1 and error.file in (None, visit.place.data_file):
                error.file = files[0]
        self.add_bad_row(error, visit.place)

    def _add_good_row(self, visit: Visit, sides: dict[str, Sample]) -> None:
        self._state.has_pairs |= len(sides) > 1
        changed: list[tuple[Any, Facts]] = []
        meshes = next(iter(sides.values())).get("meshes", ())
        if not visit.read:  # Only the sample is known, as in a store.
            visit.media = [(mesh, facts_of(mesh)) for mesh in meshes]
        elif visit.has_mesh_transform:
            changed = [(mesh, facts_of(mesh)) for mesh in meshes]
        for _, facts in visit.media:
            self._media[facts.kind].add(facts)
        for _, facts in changed:
            self._changed_meshes.add(facts)
        for sample in sides.values():
            self._tokens.add(sample)
            self._split.image_tiles += size_of(sample)["images"]
        for cause, remark in self._remarks(visit, sides):
            self._state.warnings.add(remark, cause)
        self._examples.offer(self._split.checked, visit, sides, changed)
        self._split.checked += 1

    def _remarks(self, visit: Visit, sides: dict[str, Sample]) -> Iterator[tuple[str, Remark]]:
        name = self._split.name
        yield from self._state.repeats.remarks(visit, name, self._requirements.is_held_out)
        if n_cut := sum(map(count_cut, sides.values())):
            yield (
                "samples that are cut to max_seq_len",
                Remark(name, *visit.place, f"tokens cut off: {n_cut}"),
            )
        if not all(map(count_trained, sides.values())):
            cause = "samples without a trained token"
            yield cause, Remark(name, *visit.place, cause)
        messages = [message for conversation in visit.read for message in conversation]
        if not all(message.contains_media or message.text_content.strip() for message in messages):
            cause = "rows with an empty message"
            yield cause, Remark(name, *visit.place, cause)
        prompts = (message.text_content for message in messages if message.role == "user")
        if tag := next(filter(None, map(_MEDIA_TAG.search, prompts)), None):
            reason = f"{tag[0]} is plain text here, and stands for no medium"
            yield "tags that stay text", Remark(name, *visit.place, reason)
        for _, facts in visit.media:
            if names := [name for name, values in facts.fields.items() if values.non_finite]:
                remark = Remark(name, *visit.place, f"in {', '.join(names)}", visit.mesh_column, facts.file)
                yield "meshes with NaN or infinite values", remark

    def finish(self, max_seq_len: int | None, pack_length: int | None) -> None:
        split = self._split
        if self._state.has_tokens:
            pack_length = None if self._state.has_pairs else pack_length or max_seq_len
            split.tokens = self._tokens.result(max_seq_len, pack_length)
        split.images = self._media["image"].as_images()
        split.meshes = self._media["mesh"].as_meshes()
        split.transformed_meshes = self._changed_meshes.as_meshes()
        split.examples = self._examples.result()


def _sides_of(sample: Sample) -> dict[str, Sample]:
    if "chosen_input_ids" in sample:
        return {side: one_side(sample, side) for side in SIDES}
    if "tokens" not in sample or "labels" not in sample:
        raise DataError(f"a sample needs 'tokens' and 'labels', and has {list(sample)}")
    return {"": sample}


def _concerns_a_mesh(error: BaseException) -> bool:
    """Whether the error came from code that is given a mesh alone, and so lacks its column and file."""
    functions = (apply_transform.__code__, SampleChecks.check_meshes.__code__)
    return any(frame.f_code in functions for frame, _ in traceback.walk_tb(error.__traceback__))
