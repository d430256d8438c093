"""Datasets whose samples show which row and which epoch they came from."""

from mmdata import multimodal_instruct_dataset
from mmdata.datasets.epoch import HasEpoch
from mmdata.transforms import SampleCells
from tests.samples import bytes_transform, strip


class Numbers(HasEpoch):
    def __init__(self, n, first=0):
        super().__init__()
        self.numbers = range(first, first + n)

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, index):
        number = self.numbers[index]
        return {"tokens": [number] * (1 + number * 5 % 7), "meshes": [], "epoch": self.epoch}


def numbers_and_epochs(samples):
    return [(sample["tokens"][0], sample["epoch"]) for sample in samples]


def random_meshes(n, question="Q"):
    """A builder's dataset whose meshes are another two cells of a long strip in each epoch."""
    rows = [{"input": f"{question}{index}", "output": "A", "mesh": strip(500)} for index in range(n)]
    return multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=SampleCells(2))
