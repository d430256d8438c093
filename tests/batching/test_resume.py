"""ResumableSampler under torchdata's StatefulDataLoader."""

import copy

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from mmdata import DataError, ResumableSampler
from tests.datasets.order_support import Numbers, numbers_and_epochs

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:'set_vital' is deprecated", "ignore:This DataLoader will create", "ignore:.*use of fork"
)
WORKERS = {
    "no workers": {},
    "2 workers": {"num_workers": 2},
    "2 persistent workers": {"num_workers": 2, "persistent_workers": True},
}
with_any_workers = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)
with_0_and_2_workers = pytest.mark.parametrize("workers", [{}, {"num_workers": 2}], ids=["0", "2"])


def make_loader(workers, state=None, n=11, batch_size=2, **options):
    dataset = Numbers(n)
    sampler = ResumableSampler(dataset, **options)
    loader = StatefulDataLoader(
        dataset, batch_size, sampler=sampler, collate_fn=numbers_and_epochs, **workers
    )
    if state is not None:
        loader.load_state_dict(copy.deepcopy(state))
    return loader


def train(loader, epochs):
    """The batches, and checkpoints before each epoch, after each step and after each epoch.

    A checkpoint is the number of batches so far, the epoch to go on with, and the loader's state.
    """
    batches, checkpoints = [], []

    def save(epoch):
        checkpoints.append((len(batches), epoch, copy.deepcopy(loader.state_dict())))

    for epoch in epochs:
        loader.sampler.set_epoch(epoch)
        steps = iter(loader)
        save(epoch)
        for batch in steps:
            batches.append(batch)
            save(epoch)
        save(epoch + 1)
    return batches, checkpoints


def order(epoch, n=11, **options):
    sampler = ResumableSampler(Numbers(n), **options)
    sampler.set_epoch(epoch)
    return [(index, epoch) for index in sampler]


def flat(batches):
    return [pair for batch in batches for pair in batch]


@with_any_workers
@pytest.mark.slow
def test_resumes_at_every_step_of_two_epochs(workers):
    batches, checkpoints = train(make_loader(workers), range(2))
    assert flat(batches) == order(0) + order(1)
    assert {done for done, _, _ in checkpoints} == set(range(13))
    for done, epoch, state in checkpoints:
        assert train(make_loader(workers, state), range(epoch, 2))[0] == batches[done:]


@with_0_and_2_workers
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.slow
def test_resumes_at_every_step_from_two_ranks_on_one_and_on_three(workers, ranks):
    # Steps of 6 samples, which 1, 2 and 3 ranks all share evenly.
    options = {"n": 18, "group_by_length": ranks == 3, "group_size": 2}

    def run(ranks, epochs, state=None):
        loaders = (
            make_loader(workers, state, batch_size=6 // ranks, num_replicas=ranks, rank=rank, **options)
            for rank in range(ranks)
        )
        runs = [train(loader, epochs) for loader in loaders]
        turns = zip(*(flat(batches) for batches, _ in runs), strict=True)
        return flat(turns), runs[0][1]

    samples, checkpoints = run(2, range(2))
    assert samples == order(0, **options) + order(1, **options)
    for done, (epoch, state) in {done: rest for done, *rest in reversed(checkpoints)}.items():
        assert run(ranks, range(epoch, 2), state)[0] == samples[6 * done :]


@with_0_and_2_workers
def test_resumed_run_can_be_resumed(workers):
    state, seen = None, []
    for _ in range(6):
        loader = make_loader(workers, state)
        seen += next(iter(loader))
        state = loader.state_dict()
    assert seen == order(0)


@with_0_and_2_workers
def test_loaded_epoch_reaches_the_dataset_without_set_epoch(workers):
    _, checkpoints = train(make_loader(workers), [5])
    loader = make_loader(workers, checkpoints[2][2])
    assert flat(loader) == order(5)[4:]
    assert loader.sampler.epoch == 5


@with_0_and_2_workers
def test_state_after_the_last_step_goes_on_with_the_next_epoch(workers):
    _, checkpoints = train(make_loader(workers), [0])
    assert flat(train(make_loader(workers, checkpoints[-2][2]), [1])[0]) == order(1)


@pytest.mark.parametrize("option", [{"drop_last": True}, {"snapshot_every_n_steps": 4}])
def test_resumes_around_the_end_of_an_epoch_that_the_state_stops_short_of(option):
    workers = {"num_workers": 2, **option}
    batches, checkpoints = train(make_loader(workers), range(2))
    middle = len(checkpoints) // 2
    for done, epoch, state in checkpoints[middle - 3 : middle]:
        assert train(make_loader(workers, state), range(epoch, 2))[0] == batches[done:]


def test_finished_epoch_is_not_run_again_silently():
    finished = train(make_loader({}), [0])[1][-1][2]
    assert train(make_loader({}, finished), [0])[0] == []
    finished = train(make_loader({"num_workers": 2}), [0])[1][-1][2]
    with pytest.warns(UserWarning, match="epoch 0 is over, and starts again"):
        assert flat(train(make_loader({"num_workers": 2}, finished), [0])[0]) == order(0)


@pytest.mark.parametrize(
    ("epochs", "warning"),
    [
        ([0, 1], "epoch 0 was set, but this pass resumes a state that is after 4 of the 11"),
        ([4, 5], "epoch 4 was set but never ran"),
    ],
)
def test_loop_that_resumes_in_the_wrong_epoch_is_warned(epochs, warning):
    _, checkpoints = train(make_loader({}), [3])
    loader = make_loader({}, checkpoints[2][2])
    with pytest.warns(UserWarning, match="was set") as caught:
        batches, _ = train(loader, epochs)
    assert str(caught[0].message).startswith(warning)
    assert flat(batches) == order(3)[4:] + order(epochs[1])


def test_state_of_another_seed_is_refused_at_the_first_pass():
    _, checkpoints = train(make_loader({}), [0])
    with pytest.raises(DataError, match="seed was 0 and is now 1"):
        iter(make_loader({}, checkpoints[2][2], seed=1))


def test_samplers_own_state_resumes_with_another_number_of_workers():
    loader = make_loader({"num_workers": 2})
    seen = next(iter(loader))
    other = make_loader({"num_workers": 1})
    other.sampler.load_state_dict(loader.sampler.state_dict(consumed=len(seen)))
    assert seen + flat(other) == order(0)
