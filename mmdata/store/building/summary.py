"""What `prepare` says before and after its work."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

from rich.filesize import decimal

from mmdata.datasets.selection import LeftOut
from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import held_by, walk
from mmdata.progress import say
from mmdata.reprs import counted, listed
from mmdata.store.building.bucket_area import BucketArea
from mmdata.store.building.plan import TaskPlan
from mmdata.store.building.splitting import TaskSplitter
from mmdata.store.building.tasks import Task, TaskSummary
from mmdata.store.building.work_area import WorkArea

_CHANGES_SHOWN = 3


def left_out_of(stream: Any, done: Sequence[tuple[Task, TaskSummary]]) -> LeftOut:
    """Give each error the number that its row has now, since rows before it may have come or gone."""
    left_out, start = {}, 0
    for task, summary in done:
        for at, error in summary.left_out.items():
            left_out[start + at] = error = copy.copy(error)
            if error is not None and isinstance(task.rows, list):
                error.row = task.rows[at].position
            elif error is not None:
                error.row, _ = stream.rows.place(int(stream.rows.numbers[start + at]))
        start += task.n_rows
    return left_out


def say_estimate(
    area: WorkArea | BucketArea,
    splitter: TaskSplitter,
    plan: TaskPlan,
    tasks: Sequence[Task] | None,
    description: str,
) -> None:
    if tasks is None:
        size = f": about {decimal(plan.bytes_per_row * 1000)} for 1,000 rows" * splitter.is_splittable
        say(f"Preparing a stream in {area.store}{size}. {description}")
        return
    n_rows = splitter.n_rows or 0
    n_bytes = plan.bytes_per_row * n_rows + plan.bytes_per_task * len(tasks)
    say(f"Preparing {counted(n_rows, 'row')} in {area.store}: about {decimal(n_bytes)}. {description}")
    if (free := area.free_bytes()) is not None and n_bytes > free:
        warnings.warn(
            f"the store may take {decimal(n_bytes)}, and only {decimal(free)} are free", stacklevel=1
        )


def say_update(
    store: object, changes: Sequence[str], was_whole: bool, left: Sequence[Task] | None, tasks: Sequence[Task]
) -> None:
    """Say what has changed, and how much will be built. Of a stream, only the first change is known."""
    reasons = list(dict.fromkeys(changes))
    if len(changes) < (len(left) if left else 1):
        reasons.insert(0, "rows are new or have changed" if was_whole else "the last run did not finish")
    amount = "the parts that differ"
    if left is not None:
        n_left, n_rows = (sum(task.n_rows for task in each) for each in (left, tasks))
        amount = f"{n_left:,} of {counted(n_rows, 'row')}, in {len(left):,} of {counted(len(tasks), 'part')}"
    say(f"Updating {store}: {listed(reasons, _CHANGES_SHOWN)}. Building {amount}")


def say_summary(
    headline: str, summaries: Sequence[TaskSummary], skipped: Sequence[Exception], n_bytes: int
) -> None:
    shards = [entry for summary in summaries for entry in summary.shards]
    n_samples, n_cut = sum(entry.samples for entry in shards), sum(each.n_cut for each in summaries)
    say(
        f"{headline}: {counted(n_samples, 'sample')}, {counted(len(shards), 'shard')}, {decimal(n_bytes)}. "
        f"Skipped {counted(len(skipped), 'row')}, cut {n_cut:,}"
        + (f"\nThe first skipped: {skipped[0]}" if skipped else "")
    )
    if n_cut:
        warnings.warn(f"{n_cut} of {n_samples} samples were cut to max_seq_len", stacklevel=1)


def skipped_in(dataset: Any) -> list[Exception]:
    """Return the errors of the rows that the dataset, or those it wraps, left out before they were stored."""
    if isinstance(dataset, StreamingDataset):
        return []
    lists = (getattr(each, "skipped", None) for each in walk(dataset, held_by))
    # Each once, since a user's wrapper may show the list of the dataset inside it.
    items = (item for each in lists if isinstance(each, list) for item in each)
    return list(dict.fromkeys(item for item in items if isinstance(item, Exception)))
