"""Read the rows of one split into a report's figures, problems, warnings and examples."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any

from mmdata.batching.packed import PackedDataset
from mmdata.config.requirements import ModelRequirements, last_answer
from mmdata.datasets.mixed import MixedDataset
from mmdata.datasets.row_dataset import RowDataset
from mmdata.datasets.sample import Sample, one_side
from mmdata.datasets.sft import source_datasets
from mmdata.datasets.sizes import size_of
from mmdata.errors import Code, DataError, StoreError, located
from mmdata.io.rows.source import tolerating_bad_rows
from mmdata.progress import progress
from mmdata.report.examples import Examples
from mmdata.report.findings import Remark, Split
from mmdata.report.media import facts_of
from mmdata.report.survey import Survey
from mmdata.report.tally import MediaTally, TokenTally, count_cut, count_trained
from mmdata.report.watching import Visit, count_rows, datasets_to_read, visits
from mmdata.store.building.provenance import recorded_sources
from mmdata.store.building.tasks import one_thread
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.transforms.messages.chosen_rejected import SIDES

MIX_NOTE = "{} is a mix: here each row counts once, whatever its weight"
_MEDIA_TAG = re.compile("<(?:image|mesh|point)>")


class SplitReader:
    """Adds one split to a report. Read the training split first. A bad row counts in no figure."""

    def __init__(self, survey: Survey, name: str, requirements: ModelRequirements) -> None:
        self._survey, self._report, self._requirements = survey, survey.report, requirements
        self._split = Split(name)
        self._tokens = TokenTally()
        self._media = {"image": MediaTally(), "mesh": MediaTally()}
        self._transformed_meshes = MediaTally()
        self._numbers_of_sides: set[int] = set()

    def read(self, build: Callable[[], Any]) -> None:
        split, requirements = self._split, self._requirements
        self._report.splits.append(split)
        try:
            with located(code=Code.BAD_CONFIG):
                with tolerating_bad_rows():
                    dataset = build()
                stores = (each for each in source_datasets(dataset) if isinstance(each, PreparedDataset))
                split.made_by = [
                    each for store in stores for each in recorded_sources(store) if each.transform
                ]
                with one_thread():
                    self._read_rows(dataset)
                self._add_figures(dataset)
                for n_sides in self._numbers_of_sides:
                    requirements.check_objective(is_pair=n_sides > 1)
                if split.checked > split.bad:
                    requirements.check_dataset(dataset)
        except (DataError, StoreError) as error:
            self._report.add_problem(error, split.name)
            if error.row is not None and error.code != Code.STORE_MISFIT:
                note = f"the builder of {split.name} reads rows itself, and stopped at the first bad one"
                self._report.notes.append(note)

    def _read_rows(self, dataset: Any) -> None:
        split, limit, parts = self._split, self._survey.scope.limit, datasets_to_read(dataset)
        if isinstance(dataset, MixedDataset):
            self._report.notes.append(MIX_NOTE.format(split.name))
        counts = list(map(count_rows, parts))
        n_expected = _total([count if limit is None else min(count or limit, limit) for count in counts])
        examples = Examples(self._survey, n_expected, self._requirements.mesh_fields)
        is_augmented = not self._requirements.is_evaluated
        with progress(f"Inspecting {split.name}", n_expected) as advance:
            for number, part in enumerate(parts):
                n_before = split.checked
                for visit in islice(visits(part, self._survey.cache, is_augmented=is_augmented), limit):
                    if (error := visit.error or self._check(visit)) is not None:
                        self._add_bad_row(error, visit)
                    else:
                        self._add_good_row(visit)
                        examples.offer(split.checked, visit)
                    split.checked += 1
                    advance(1)
                if counts[number] is None and (n_read := split.checked - n_before) != limit:
                    counts[number] = n_read
        # A dataset with a filter has met these already.
        left_out = [error for part in parts if isinstance(part, RowDataset) for error in part.skipped]
        for error in left_out:
            self._report.add_problem(error, split.name)
        split.checked += len(left_out)
        split.bad += len(left_out)
        split.rows = _total([*counts, len(left_out)])
        split.examples = examples.result()
        if not split.checked:
            raise DataError("there are no rows, or the filter keeps none", code=Code.BAD_SOURCE)

    def _check(self, visit: Visit) -> Exception | None:
        """Return the error that training would raise for the row's sample, if any."""
        try:
            visit.sides = _sides_of(visit.sample)
            for messages in visit.read if self._requirements.is_evaluated else ():
                last_answer(messages)
            for sample in visit.sides.values():
                visit.is_at_meshes = True
                self._survey.checks.check_meshes(sample, self._requirements)
                visit.is_at_meshes = False
                # A ready store has placeholders, whose number only the model's transform knows.
                checked = sample if self._survey.has_tokens else sample | {"mesh_starts": []}
                self._survey.checks.check_sample(checked, self._requirements)
        except Exception as error:  # The collator takes samples to be well formed, and a user's may not be.
            return error
        return None

    def _add_bad_row(self, error: Exception, visit: Visit) -> None:
        cause = ""
        if not isinstance(error, DataError | StoreError):
            cause = f"{type(error).__name__} was raised"
            error = DataError(f"{cause}: {error}", code=Code.EXCEPTION)
        if visit.is_at_meshes:
            files = [facts.file for _, facts in visit.media if facts.kind == "mesh"]
            error.column = error.column or visit.mesh_column
            if len(files) == 1 and error.file in (None, visit.place.data_file):
                error.file = files[0]
        self._split.bad += 1
        self._report.add_problem(error, self._split.name, visit.place, cause)

    def _add_good_row(self, visit: Visit) -> None:
        self._numbers_of_sides.add(len(visit.sides))
        meshes = next(iter(visit.sides.values())).get("meshes", ())
        if not visit.read:  # Only the sample is known, as in a store.
            visit.media = [(mesh, facts_of(mesh)) for mesh in meshes]
        elif visit.has_mesh_transform:
            visit.transformed = [(mesh, facts_of(mesh)) for mesh in meshes]
        for _, facts in visit.media:
            self._media[facts.kind].add(facts)
        for _, facts in visit.transformed:
            self._transformed_meshes.add(facts)
        for sample in visit.sides.values():
            self._tokens.add(sample)
            self._split.image_tiles += size_of(sample)["images"]
        self._add_warnings(visit)

    def _add_warnings(self, visit: Visit) -> None:
        def warn(code: Code, reason: str = "", file: str | None = None, column: str | None = None) -> None:
            remark = Remark(self._split.name, *visit.place, reason or code.cause, column, file)
            self._report.add_warning(code, remark)

        for repeat in self._survey.repeats.find(visit, self._requirements.is_held_out):
            warn(*repeat)
        if n_cut := sum(map(count_cut, visit.sides.values())):
            warn(Code.CUT_SAMPLE, f"tokens cut off: {n_cut}")
        if not all(map(count_trained, visit.sides.values())):
            warn(Code.UNTRAINED_SAMPLE)
        messages = [message for conversation in visit.read for message in conversation]
        # An empty system message is how a template's own system prompt is turned off.
        turns = (message for message in messages if message.role != "system")
        if not all(message.contains_media or message.text_content.strip() for message in turns):
            warn(Code.EMPTY_MESSAGE)
        prompts = (message.text_content for message in messages if message.role == "user")
        if tag := next(filter(None, map(_MEDIA_TAG.search, prompts)), None):
            warn(Code.UNUSED_TAG, f"{tag[0]} is plain text here, and stands for no medium")
        for notice in self._survey.notices(visit):
            warn(*notice)
        for _, facts in visit.media:
            if names := [name for name, values in facts.fields.items() if values.non_finite]:
                warn(Code.NON_FINITE_MESH, f"in {', '.join(names)}", facts.file, visit.mesh_column)

    def _add_figures(self, dataset: Any) -> None:
        split, survey, requirements = self._split, self._survey, self._requirements
        if survey.has_tokens:
            max_seq_len = None if requirements.is_evaluated else survey.max_seq_len
            length = dataset.max_seq_len if isinstance(dataset, PackedDataset) else requirements.pack_length
            pack_length = None if len(SIDES) in self._numbers_of_sides else length or max_seq_len
            split.tokens = self._tokens.result(max_seq_len, pack_length)
        split.images = self._media["image"].as_images()
        split.meshes = self._media["mesh"].as_meshes()
        split.transformed_meshes = self._transformed_meshes.as_meshes()


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def _sides_of(sample: Any) -> dict[str, Sample]:
    if "chosen_input_ids" in sample:
        return {side: one_side(sample, side) for side in SIDES}
    if "tokens" not in sample or "labels" not in sample:
        raise DataError(f"a sample needs 'tokens' and 'labels', and has {list(sample)}", code=Code.BAD_SAMPLE)
    return {"": sample}
