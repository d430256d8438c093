"""A store is kept across an upgrade of mmdata, so a change to any sample must raise SAMPLE_VERSION.

After raising it, run these tests. They write the new version's files, and those of the old one can go.
"""

import hashlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from PIL import ExifTags, Image

import mmdata
from mmdata import Mesh, Message, prepare, transforms
from mmdata.store.building.recipe import SAMPLE_VERSION
from tests.samples import bytes_transform, strip

FROZEN = Path(__file__).parent / f"samples-{SAMPLE_VERSION}"
QUESTION = {"input": "What is <this>?", "output": "A thing."}
TURNS = [{"role": role, "content": f" {role} said "} for role in ("system", *["user", "assistant"] * 2)]


def outline(value, sums):
    """Return the exact part of a value. Floats may differ in their last bits, and go into `sums`."""
    if isinstance(value, Mesh):
        data = (dict(each.items()) for each in (value.point_data, value.cell_data, value.global_data))
        return outline([value.points, value.cells, *data], sums)
    if isinstance(value, Message):
        return outline([value.role, value.content, value.masked, value.eot], sums)
    if isinstance(value, Image.Image):
        return outline(torch.tensor(np.asarray(value), dtype=torch.float32), sums)
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        weights = 1 + torch.arange(value.numel()) * 0.618 % 1
        sums.append(float(value.flatten().double() @ weights.double()))
        return [str(value.dtype), list(value.shape)]
    if isinstance(value, torch.Tensor):
        return [str(value.dtype), value.tolist()]
    if isinstance(value, dict):
        return {key: outline(item, sums) for key, item in value.items()}
    return [outline(item, sums) for item in value] if isinstance(value, list | tuple) else value


def assert_frozen(name, datasets, folder):
    found = {}
    for case, dataset in datasets.items():
        sums = []
        exact = json.dumps(outline(list(prepare(dataset, folder / "stores" / case)), sums))
        found[case] = {"digest": hashlib.sha256(exact.encode()).hexdigest()[:16], "sums": sums}
    if not (file := FROZEN / f"{name}.json").exists():
        FROZEN.mkdir(exist_ok=True)
        file.write_text(
            "{\n" + ",\n".join(f'"{case}": {json.dumps(each)}' for case, each in found.items()) + "\n}\n"
        )
        pytest.fail(f"wrote {file}: add it to the repository")
    frozen = json.loads(file.read_text())
    assert frozen.keys() == found.keys()
    for case, each in found.items():
        expected = frozen[case] | {"sums": pytest.approx(frozen[case]["sums"], rel=1e-4, abs=1e-4)}
        assert each == expected, f"the samples of {case!r} have changed: raise SAMPLE_VERSION"


def with_messages(sample):
    return bytes_transform(sample) | {"turns": sample["messages"]}


def ask_about(kind, media, **options):
    rows = [QUESTION | {kind: each} for each in media]
    return mmdata.multimodal_instruct_dataset(with_messages, source=rows, **options)


def test_mesh_transforms(tmp_path):
    box = trimesh.creation.box([1, 2, 3])
    mesh = Mesh(
        box.vertices + np.sin(np.arange(24)).reshape(8, 3) / 9, box.faces, {"heat": torch.arange(8.0)}
    )
    steps = [
        transforms.Compact(),
        transforms.Compose([transforms.Normalize(record=True), transforms.SamplePoints(5, weights="cells")]),
        transforms.Crop([-9, -9, 0], [9, 9, 9]),
        transforms.CutPlane(),
        transforms.Jitter(),
        transforms.MeshToText(),
        transforms.Normalize(),
        transforms.RandomRotate(),
        transforms.RandomScale(),
        transforms.RenderViews(views=1, size=16),
        transforms.Reorder(),
        transforms.SampleCells(3, seed=1),
        transforms.SampleFarthestPoints(4, seed=1),
        transforms.SamplePoints(6, seed=1),
        transforms.SelectFields([]),
        transforms.StandardizeFields(mmdata.field_stats([mesh])),
    ]
    datasets = {type(step).__name__: ask_about("mesh", [mesh], mesh_transform=step) for step in steps}
    assert datasets.keys() == {name for name in transforms.__all__ if name[0].isupper()}
    assert_frozen("mesh-transforms", datasets, tmp_path)


def test_media_files(tmp_path):
    box, datasets = trimesh.creation.box([1, 2, 3]), {}
    for kind in ("obj", "ply", "stl", "off", "glb"):
        box.export(tmp_path / f"box.{kind}")
    np.save(tmp_path / "box.npy", np.arange(24.0).reshape(4, 6) / 24)
    np.savez(tmp_path / "box.npz", vertices=box.vertices, faces=box.faces)
    np.savetxt(tmp_path / "box.xyz", box.vertices)
    for file in sorted(tmp_path.glob("box.*")):
        datasets[file.suffix[1:]] = ask_about("mesh", [file])
    pixels, turned = Image.fromarray(np.arange(96, dtype=np.uint8).reshape(4, 6, 4) * 2), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    for mode in ("RGB", "RGBA", "L", "LA", "1"):
        pixels.convert(mode).save(file := io.BytesIO(), "PNG", exif=turned)
        datasets[mode] = ask_about("image", [file.getvalue()])
    assert_frozen("media-files", datasets, tmp_path)


def test_layouts_of_rows(tmp_path):
    sharegpt = [{"from": who, "value": who} for who in ("human", "gpt")]
    (table := tmp_path / "rows.csv").write_text('input,output,mach\n"a, b",007,0.50\n')
    pair = {"chosen": TURNS, "rejected": [*TURNS[:-1], {"role": "assistant", "content": "No."}]}
    datasets = {
        "instruct": mmdata.instruct_dataset(with_messages, source=table, new_system_prompt="Be brief."),
        "templates": mmdata.multimodal_instruct_dataset(
            with_messages, source=table, templates={"output": "{mach:.1f}"}, train_on_input=True
        ),
        "alpaca": mmdata.alpaca_dataset(with_messages, source=[QUESTION | {"instruction": "Name it."}]),
        "openai": mmdata.multimodal_chat_dataset(with_messages, source=[{"conversations": TURNS}]),
        "sharegpt": mmdata.multimodal_chat_dataset(with_messages, source=[{"conversations": sharegpt}]),
        "preference": mmdata.preference_dataset(with_messages, source=[pair]),
    }
    assert_frozen("rows", datasets, tmp_path)


def test_tokens_and_pixels(tmp_path, vlm_transform, lm_transform):
    image = Image.fromarray(np.arange(3072, dtype=np.uint8).reshape(32, 32, 3))
    rows = [QUESTION | {"image": image, "mesh": strip(2)}]
    datasets = {
        "vision": mmdata.multimodal_instruct_dataset(vlm_transform, source=rows),
        "chat": mmdata.multimodal_chat_dataset(lm_transform, source=[{"conversations": TURNS}]),
        "text": mmdata.text_completion_dataset(lm_transform, source=[{"text": "Plain <|im_end|> text."}]),
    }
    assert_frozen("tokens", datasets, tmp_path)
