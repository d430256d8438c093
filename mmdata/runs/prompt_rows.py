"""New rows, read in the layout that a run was trained on."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmdata.config.components import COMPONENT, check_components, instantiate
from mmdata.config.credentials import HIDDEN_QUERY
from mmdata.config.live import holds_unsaved
from mmdata.config.parameters import loader_keywords
from mmdata.config.text import overridden
from mmdata.datasets.pipeline import without_image_transform
from mmdata.datasets.sft import MessageDataset, reading_prompts, source_datasets
from mmdata.errors import Code, DataError, suggest
from mmdata.io.rows.files import READER_OPTIONS
from mmdata.report.proposing.column_overrides import without_replaced
from mmdata.runs import trust
from mmdata.runs.as_trained import as_trained
from mmdata.runs.evaluation_settings import CHOICES_WITHIN_SOURCE, holds_store, key_of
from mmdata.runs.run_folder import SavedRun
from mmdata.transforms.images.generators import seeded_generators
from mmdata.transforms.messages.columns import MEDIA_COLUMNS

logger = logging.getLogger(__name__)

Section = dict[str, Any]

# Every row is answered, in order and as it is.
_ONLY_FOR_TRAINING = ("weight", "filter_fn", "on_error", "packed", "streaming", "image_transform")
_MEDIA_FOLDERS = ("image_dir", "mesh_dir")


@dataclass(frozen=True)
class PromptRows:
    """The rows of a source, and the config section that reads them, whose "source" is left out."""

    section: Section
    dataset: MessageDataset

    def chat(self, index: int, row: dict[str, Any]) -> dict[str, Any]:
        """Return the conversation of the row at `index`, with the same random choices as in an evaluation."""
        with seeded_generators(key := self.dataset.random_key(index)._replace(epoch=0)):
            return self.dataset.pipeline.conversations(row, key)[0]


def open_prompts(
    run: SavedRun, source: str, transform: Any, overrides: Sequence[str], name: str | None, trust_code: bool
) -> PromptRows:
    """Open the rows by the section `name` of the run's config, or else by one that fits them."""
    _check_overrides(overrides)
    sections = _sections(run)
    if name is not None and name not in sections:
        raise DataError(f"the run's config has no section {name!r}. {suggest(name, sections)}")
    typed = trust.typed_names(each for each in overrides if COMPONENT in each)
    misfits: dict[str, DataError] = {}
    fitting: dict[str, PromptRows] = {}
    for each in sections if name is None else [name]:
        # The held-out sections serve only if none of the training sections fits.
        if fitting and each.partition(".")[0] != next(iter(fitting)).partition(".")[0]:
            break
        try:
            stored = _for_source(sections[each], source)
            choices = [_overridden(beside, overrides, run) for beside in _with_media_folders(stored, source)]
        except DataError as error:
            misfits[each] = error
            continue
        if not trust_code:
            trust.refuse_code(choices, trust.DATASETS | typed, run.folder)
        try:
            fitting[each] = _open_first_with_media(choices, source, transform)
        except DataError as error:
            if not fitting and error.code not in (Code.MISSING_COLUMN, Code.BAD_CONFIG):
                raise
            misfits[each] = error
    if not fitting:
        raise _misfit(misfits, source)
    (chosen, rows), *others = fitting.items()
    for other, other_rows in others:
        if not _reads_alike(rows, other_rows):
            reason = f"{chosen} and {other} both fit the rows, and prepare them differently"
            raise DataError(f"{reason}: choose one with --section", file=source)
    if len(sections) > 1:
        logger.info("Reading the rows as the config's %s does", chosen)
    return rows


def _reads_alike(rows: PromptRows, other: PromptRows) -> bool:
    """Whether both give the first row the same text, and `other` has no mesh transform or the same one."""
    wordings = []
    for each in (rows, other):
        with each.dataset.reading(0) as row:
            messages = each.dataset.pipeline.read(row)[0]["messages"]
        wordings.append([(message.role, message.text_content) for message in messages])
    own, others = (each.section.get("mesh_transform") for each in (rows, other))
    return wordings[0] == wordings[1] and others in (None, own)


def _check_overrides(overrides: Sequence[str]) -> None:
    for key in map(key_of, overrides):
        top, _, inner = key.partition(".")
        if top != "dataset" or inner in ("source", *_ONLY_FOR_TRAINING):
            raise DataError(
                f"predict cannot change {key!r}. An override says how to read ROWS, all of which are "
                "answered, as in dataset.column_map.input=question. For other settings, see --help"
            )


def _sections(run: SavedRun) -> dict[str, Section]:
    """Name the config's dataset sections, in the order to try them."""
    sections: dict[str, Section] = {}
    config: dict[str, Any] = {"dataset": run.config.dataset, "eval_dataset": run.config.eval_dataset or []}
    for key, value in config.items():
        is_list = isinstance(value, list)
        named = [(f"{key}.{at}", each) for at, each in enumerate(value)] if is_list else [(key, value)]
        # Sections with media come first, since a text-only section also fits rows with media.
        named.sort(key=lambda item: (-_count_renamed_media(item[1]), not item[1].get("mesh_transform")))
        sections |= named
    return sections


def _count_renamed_media(section: Section) -> int:
    columns = section.get("column_map") or {}
    templates = section.get("templates") or {}
    return sum(
        columns.get(key) not in (None, *usual) or templates.get(key) is not None
        for usual in MEDIA_COLUMNS.values()
        for key in usual
    )


def _for_source(section: Section, source: str) -> Section:
    """Drop the keys that describe the training rows. Reader options stay if the file has their format."""
    suffix = re.escape(Path(source.removesuffix(".gz")).suffix)
    trained_on = f"{section.get('source')} {section.get('data_files')}"
    kept = READER_OPTIONS if suffix and re.search(rf"(?i){suffix}\b", trained_on) else ()
    # To a user's own builder, the rarer keywords of `datasets` may mean something else.
    of_source = (
        loader_keywords() if str(section.get(COMPONENT)).startswith("mmdata.") else CHOICES_WITHIN_SOURCE
    )
    dropped = {"source", *_ONLY_FOR_TRAINING, *READER_OPTIONS, *of_source}.difference(kept)
    if not Path(source).expanduser().is_dir():
        dropped.add("extensions")
    return {key: value for key, value in section.items() if key not in dropped}


def _with_media_folders(section: Section, source: str) -> Iterator[Section]:
    """Yield the section with its media folders moved to that of the rows, and then as it was."""
    if moved := {key: str(folder_of(source)) for key in _MEDIA_FOLDERS if section.get(key) is not None}:
        yield section | moved
    yield section


def folder_of(source: str) -> Path:
    path = Path(source).expanduser().absolute()
    return path if path.is_dir() else path.parent


def _overridden(section: Section, overrides: Sequence[str], run: SavedRun) -> Section:
    changed = overridden({"dataset": without_replaced(section, overrides)}, overrides).get("dataset")
    if not isinstance(changed, dict) or COMPONENT not in changed:
        raise DataError(f"dataset needs a {COMPONENT}, such as mmdata.multimodal_instruct_dataset")
    if HIDDEN_QUERY in str(changed):
        reason = (
            "it holds a URL whose query the run did not keep, since that may be secret: pass the URL again"
        )
        raise DataError(reason, code=Code.BAD_CONFIG)
    if holds_unsaved(changed):
        raise DataError(
            "it was, or held, a Python object, which the run could not save", code=Code.BAD_CONFIG
        )
    return changed if changed[COMPONENT] == section.get(COMPONENT) else as_trained(changed, run)


def _open_first_with_media(choices: Sequence[Section], source: str, transform: Any) -> PromptRows:
    for section in choices[:-1]:
        if _finds_media(rows := _open(section, source, transform)):
            return rows
    return _open(choices[-1], source, transform)


def _finds_media(rows: PromptRows) -> bool:
    """Whether the files of the first row that has any are there."""
    for index in range(len(rows.dataset)):
        try:
            with rows.dataset.reading(index) as row:
                messages = rows.dataset.pipeline.read(row)[0]["messages"]
        except DataError as error:
            if error.code != Code.MISSING_FILE:
                raise
            return False
        if any(message.contains_media for message in messages):
            break
    return True


def _open(section: Section, source: str, transform: Any) -> PromptRows:
    no_layout = DataError(f"{section[COMPONENT]} does not read rows of questions", code=Code.BAD_CONFIG)
    if holds_store(section):
        raise no_layout
    check_components(whole := section | {"source": source}, "dataset")
    with reading_prompts():
        built = without_image_transform(instantiate(whole, transform))
    parts = source_datasets(built)
    if len(parts) != 1 or not isinstance(parts[0], MessageDataset):
        raise no_layout
    return PromptRows(section, parts[0])


def _misfit(errors: Mapping[str, DataError], source: str) -> DataError:
    advice = (
        "Say how to read the rows, as in dataset.column_map.input=COLUMN, or with another builder, as in "
        f"'dataset={{{COMPONENT}: mmdata.instruct_dataset}}'"
    )
    reasons = "".join(
        f"\n{name}: {f'column {error.column!r}: ' if error.column else ''}{error.reason}"
        for name, error in errors.items()
    )
    first = next(iter(errors.values()))
    return DataError(
        f"the rows do not fit the run's layout.{reasons}\n{advice}", file=source, code=first.code
    )
