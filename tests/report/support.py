"""Components for the configs of these tests."""

import mmdata
from tests.samples import bytes_transform


class Bytes:
    """One token for each byte of text."""

    def __init__(self, max_seq_len=None):
        self.max_seq_len = max_seq_len

    def __call__(self, sample):
        text = sample["messages"][0].text_content
        if text == "crash":
            raise KeyError("surprise")
        if text == "chatty":
            print("a line from the user's code")
        output = bytes_transform(sample)
        if text == "untrained":
            output["mask"] = [True] * len(output["mask"])
        return output | ({"extra": object()} if text == "unstorable" else {})

    def decode(self, tokens):
        return bytes(tokens).decode()


class RefusesWithCode(Bytes):
    """Refuses each question of the form "code: reason"."""

    def __call__(self, sample):
        code, found, reason = sample["messages"][0].text_content.partition(": ")
        if found:
            raise mmdata.DataError(reason, code=code or None)
        return super().__call__(sample)


class Shake:
    random = True

    def __call__(self, mesh, rng):
        return mesh.replace(points=mesh.points + rng.random())


def wanted_rows():
    return lambda row: row["input"] != "unwanted"


def mix_of(transform, *, source, other):
    parts = [mmdata.instruct_dataset(transform, source=each) for each in (source, other)]
    return mmdata.MixedDataset(parts, [10, 1])


def packs_of(transform, *, source):
    return mmdata.PackedDataset(mmdata.instruct_dataset(transform, source=source), max_seq_len=16)


def pair(question, answer="a", **others):
    return {"input": question, "output": answer, **others}


def walls_only():
    return lambda domain: mmdata.transforms.SamplePoints(9)(domain.boundaries["wall"])
