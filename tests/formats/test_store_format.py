"""The store's format: each checked-in one opens whole, and docs/formats.md is enough to read one."""

import hashlib
import io
import json
from pathlib import Path

import numpy as np
import torch
import transformers
import xxhash
from PIL import Image

import mmdata.transforms
from mmdata import Mesh, PreparedDataset, multimodal_instruct_dataset, prepare, verify
from mmdata.transforms import Compose, Normalize, RandomRotate, SampleCells, SelectFields
from tests.samples import assert_same, strip

HERE = Path(__file__).parent


def test_store_of_format_2():
    verify(HERE / "store-2")
    stored = PreparedDataset(HERE / "store-2")
    sizes = {"tokens": [38, 36], "images": [1, 3], "mesh_points": [6, 0]}
    assert {name: values.tolist() for name, values in stored.sizes.items()} == sizes
    # The first holds tiles, and the second an encoded image.
    for sample, n_tiles, colour in zip(stored, (1, 3), ([1, -1, -0.6], [-1, 1, -0.6]), strict=True):
        assert_same(sample["pixel_values"], torch.tensor(colour).view(3, 1, 1).expand(n_tiles, 3, 16, 16))
        assert_same(sample["pixel_attention_mask"], torch.ones(n_tiles, 16, 16, dtype=torch.bool))
        assert sample["tokens"][-4:] == [220, 64, 316, 198]
    for epoch, first_cell in enumerate((2, 0)):
        stored.set_epoch(epoch)
        assert stored[0]["meshes"] == [
            Normalize()(strip(9)).slice_cells([first_cell, first_cell + 1]).compact()
        ]


def test_store_of_format_3():
    """Its shards are archives, as in a bucket, and the second one's row counts from an offset."""
    verify(HERE / "store-3")
    stored = PreparedDataset(HERE / "store-3")
    assert stored.manifest.provenance["sources"][0]["system_prompt"] == "s"
    assert [bytes(sample["tokens"]) for sample in stored] == [b"sq0a", b"sq1a"]
    for epoch, first_cells in enumerate([(7, 2), (1, 3)]):
        stored.set_epoch(epoch)
        expected = [[strip(9).slice_cells([first, first + 1]).compact()] for first in first_cells]
        assert [sample["meshes"] for sample in stored] == expected


def test_sizes_of_format_1():
    sizes = {name: values.tolist() for name, values in PreparedDataset(HERE / "store-1").sizes.items()}
    assert sizes == {"tokens": [9, 0], "images": [0, 0], "mesh_points": [2, 0]}


def tensors_in(folder):
    tensors = {}
    for meta in folder.rglob("meta.json"):
        for name, entry in json.loads(meta.read_text()).items():
            if isinstance(entry, dict) and "dtype" in entry:
                file = meta.with_name(f"{name}.memmap")
                data = file.read_bytes() if file.exists() else b""
                key = (meta.parent / name).relative_to(folder).as_posix()
                tensors[key] = np.frombuffer(data, entry["dtype"].removeprefix("torch."))
    return tensors


def steps_in(step, indices=()):
    if isinstance(step, list) and step:
        return [pair for index, inner in enumerate(step) for pair in steps_in(inner, (*indices, index))]
    return [(step, list(indices))]


class PlainReader:
    """Written from the page. It uses nothing of mmdata.store."""

    def __init__(self, store, epoch):
        self.store, self.epoch = store, epoch
        self.manifest = json.loads((store / "manifest.json").read_text())
        checksum = self.manifest.pop("checksum")
        text = json.dumps(self.manifest, sort_keys=True, separators=(",", ":"))
        assert xxhash.xxh3_128_hexdigest(text.encode()) == checksum
        self.settings = self.manifest["contents"]

    def __iter__(self):
        for shard in self.manifest["shards"]:
            self.row_offset = shard.get("row_offset", 0)
            self.tensors = tensors_in(self.store / "shards" / shard["name"])
            hashed = [f"{k} {len(v)}\n".encode() + v.tobytes() for k, v in sorted(self.tensors.items())]
            assert xxhash.xxh3_128_hexdigest(b"".join(hashed)) == shard["name"]
            for position in range(shard["samples"]):
                yield self.value(json.loads(self.array("records", position).tobytes()))

    def array(self, column, position):
        start, stop = self.tensors[f"{column}/offsets"][position : position + 2]
        return self.tensors[f"{column}/values"][start:stop]

    def ref(self, dtype, position):
        return self.array(f"columns/{dtype}", position)

    def value(self, node):
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        return {
            "dict": lambda: dict(self.value(content)),
            "list": lambda: self.ref(*content).tolist(),
            "bytes": lambda: self.ref(*content).tobytes(),
            "tensor": lambda: torch.tensor(self.ref(*content[0])).reshape(content[1]),
            "tensordict": lambda: self.value(content[0]),
            "mesh": lambda: Mesh(**self.value(content)),
            "all_true": lambda: torch.ones(content[0], dtype=torch.bool),
        }.get(kind, lambda: getattr(self, kind)(*self.value(content)))()

    def tiles(self, processor, shape, pieces):
        table = torch.tensor(self.settings["image_processors"][processor]["table"])
        values = [table[torch.arange(3)[:, None], piece.long()].flatten() for piece in pieces]
        return torch.cat(values).reshape(shape)

    def encoded(self, processor, shape, files):
        described = self.settings["image_processors"][processor]
        process = getattr(transformers, described["class"]).from_dict(described["config"])
        images = [Image.open(io.BytesIO(file)) for file in files]
        return process([images], return_tensors="pt")["pixel_values"].reshape(shape)

    def mesh_folder(self, path, stamp):
        files = {file.relative_to(path): file.stat() for file in Path(path).rglob("*") if file.is_file()}
        lines = [f"{name} {status.st_size} {status.st_mtime_ns}\n".encode() for name, status in files.items()]
        assert xxhash.xxh3_128_hexdigest(b"".join(sorted(lines))) == stamp
        assert [path, stamp] in json.loads(self.tensors["references"].tobytes())
        return mmdata.read_mesh(path)

    def drawn(self, mesh, large, transform, first, seed, row, position):
        for described, indices in steps_in(self.settings["mesh_transforms"][transform])[first:]:
            if described:
                step = getattr(mmdata.transforms, described["name"])(**json.loads(described["arguments"]))
                text = str([[seed, self.epoch, row + self.row_offset, position], indices])
                digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
                rng = np.random.default_rng(int.from_bytes(digest, "little"))
                mesh = step(mesh, rng) if getattr(step, "random", False) else step(mesh)
        return mesh


def test_a_reader_written_from_the_manual_reads_the_checked_in_store():
    assert_same(list(PlainReader(HERE / "store-2", epoch=0)), list(PreparedDataset(HERE / "store-2")))


def test_a_reader_written_from_the_manual_reads_a_new_store(tmp_path, vlm_transform, monkeypatch):
    monkeypatch.setattr("mmdata.store.building.media.row_media.HUGE_MESH_BYTES", 1000)
    strip(100).save(tmp_path / "huge")
    image = Image.radial_gradient("L").convert("RGB")
    row = {"input": "q", "output": "a", "image": image, "mesh": [strip(20), str(tmp_path / "huge")]}
    steps = Compose([SelectFields(["heat"]), Compose([SampleCells(3), Normalize(), RandomRotate()])])
    dataset = multimodal_instruct_dataset(vlm_transform, source=[row] * 3, mesh_transform=steps, seed=4)
    prepare(dataset, tmp_path / "store", shard_bytes=1)
    dataset.set_epoch(2)
    assert_same(list(PlainReader(tmp_path / "store", epoch=2)), list(dataset))
