"""What `prepare` says before and after its work."""

import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from mmdata.datasets.wrappers import held_by, walk
from mmdata.progress import say
from mmdata.reprs import counted
from mmdata.store.building.plan import TaskPlan, TaskSplitter
from mmdata.store.building.tasks import TaskSummary


def say_estimate(
    store: Path, splitter: TaskSplitter, plan: TaskPlan, description: str, is_fresh: bool
) -> None:
    if splitter.n_rows is None:
        size = (
            f": about {decimal(plan.bytes_per_row * 1000)} for 1,000 rows" if splitter.is_splittable else ""
        )
        say(f"Preparing a stream in {store}{size}. {description}")
        return
    n_bytes = plan.bytes_per_row * splitter.n_rows + plan.bytes_per_task * splitter.n_tasks(plan)
    say(f"Preparing {counted(splitter.n_rows, 'row')} in {store}: about {decimal(n_bytes)}. {description}")
    if is_fresh and n_bytes > (free := shutil.disk_usage(store).free):
        warnings.warn(
            f"the store may take {decimal(n_bytes)}, and only {decimal(free)} are free", stacklevel=1
        )


def say_summary(headline: str, dataset: Any, summaries: Sequence[TaskSummary], n_bytes: int) -> None:
    shards = [entry for summary in summaries for entry in summary.shards]
    n_samples, n_cut = sum(entry.samples for entry in shards), sum(each.n_cut for each in summaries)
    earlier = _skipped_in(dataset)
    n_skipped = len(earlier) + sum(each.n_skipped for each in summaries)
    first = next(filter(None, [*earlier[:1], *(each.first_skipped for each in summaries)]), None)
    say(
        f"{headline}: {counted(n_samples, 'sample')}, {counted(len(shards), 'shard')}, {decimal(n_bytes)}. "
        f"Skipped {counted(n_skipped, 'row')}, cut {n_cut:,}"
        + (f"\nThe first skipped: {first}" if first else "")
    )
    if n_skipped > len(earlier):
        warnings.warn(f"skipped {counted(n_skipped, 'bad row')}. The first: {first}", stacklevel=1)
    if n_cut:
        warnings.warn(f"{n_cut} of {n_samples} samples were cut to max_seq_len", stacklevel=1)


def _skipped_in(dataset: Any) -> list[Exception]:
    """Return the errors of the rows that were skipped when the dataset, or those it wraps, were made."""
    lists = (getattr(each, "skipped", None) for each in walk(dataset, held_by))
    # Each once, since a user's wrapper may show the list of the dataset inside it.
    items = (item for each in lists if isinstance(each, list) for item in each)
    return list(dict.fromkeys(item for item in items if isinstance(item, Exception)))
