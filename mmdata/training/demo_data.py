"""The demo's dataset: a picture gives the colour, a mesh gives the shape, and the answer needs both."""

import json
from importlib import resources
from itertools import product
from pathlib import Path

import numpy as np
import torch
import trimesh
from PIL import Image, ImageDraw

from mmdata.desktop_files import holds_users_files
from mmdata.errors import DataError
from mmdata.local_paths import refuse_url
from mmdata.progress import with_progress

_COLOURS = {"red": (215, 35, 35), "green": (35, 165, 60), "blue": (40, 75, 220), "yellow": (240, 215, 35)}
_SHAPES = ("sphere", "cube", "cone", "ring")
_QUESTIONS = ("Name the color and shape.", "What color and shape?", "Which color, which shape?")

# For each split: the rows, each with a mesh of its own, and the pictures that they share.
_SPLITS = {"train": (960, 48), "test": (128, 32)}
_PICTURE_SIZE = 256
# This continues `training`, the config's last section.
_BF16_SETTING = "  bf16: true  # Fast on the CPU that wrote this. Remove it on one without AVX-512 BF16.\n"


def write_demo_data(folder: Path) -> Path:
    """Write the rows, pictures, meshes and config, and return the config's path."""
    refuse_url(folder, "the demo's folder")
    config = folder / "config.yaml"
    config_text = (resources.files(__package__) / "demo_config.yaml").read_text(encoding="utf-8")
    _check_free(folder, config, first_line=config_text.partition("\n")[0])
    for name in ("pictures", "meshes"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    config.write_text(config_text + (_BF16_SETTING if _trains_on_bf16_cpu() else ""), encoding="utf-8")
    for number, (split, (n_rows, n_pictures)) in enumerate(_SPLITS.items()):
        _write_split(folder, split, n_rows, n_pictures, np.random.default_rng([0, number]))
    return config


def _trains_on_bf16_cpu() -> bool:
    """Other CPUs emulate bfloat16, which is slower than float32. A GPU gets it by default."""
    return not torch.cuda.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _check_free(folder: Path, config: Path, first_line: str) -> None:
    is_demo = config.is_file() and config.read_bytes().startswith(first_line.encode())
    if folder.exists() and not is_demo and (not folder.is_dir() or holds_users_files(folder)):
        raise DataError(
            "the demo needs a new or empty folder, so as not to overwrite your files", file=folder
        )


def _write_split(folder: Path, split: str, n_rows: int, n_pictures: int, rng: np.random.Generator) -> None:
    pictures: dict[str, list[str]] = {colour: [] for colour in _COLOURS}
    for number, colour in enumerate(rng.permutation(np.resize(list(_COLOURS), n_pictures))):
        pictures[colour].append(f"pictures/{split}-{number:02}.png")
        _draw_picture(_COLOURS[colour], rng).save(folder / pictures[colour][-1])

    # Every pair of colour and shape is as common as any other, so neither tells anything about the other.
    pairs = list(product(_COLOURS, _SHAPES))
    rows = []
    for number, choice in enumerate(with_progress(rng.permutation(n_rows), f"Writing {split} meshes")):
        colour, shape = pairs[choice % len(pairs)]
        geometry = f"meshes/{split}-{number:04}.ply"
        _make_mesh(shape, rng).export(folder / geometry)
        question, picture = rng.choice(_QUESTIONS), rng.choice(pictures[colour])
        rows.append(
            {"question": question, "answer": f"{colour} {shape}", "picture": picture, "geometry": geometry}
        )
    (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def _draw_picture(colour: tuple[int, int, int], rng: np.random.Generator) -> Image.Image:
    """Paint a few strokes of the colour on grey."""
    picture = Image.new("RGB", (_PICTURE_SIZE, _PICTURE_SIZE), (int(rng.integers(190, 256)),) * 3)
    for _ in range(5):
        shade = tuple(np.clip(colour + rng.integers(-20, 21, 3), 0, 255).tolist())
        ends = rng.integers(0, _PICTURE_SIZE, 6).tolist()
        ImageDraw.Draw(picture).line(ends, fill=shade, width=int(rng.integers(25, 50)), joint="curve")
    return picture


def _make_mesh(shape: str, rng: np.random.Generator) -> trimesh.Trimesh:
    """Make the shape, stretched, turned and moved at random, with a temperature that says nothing of it."""
    mesh: trimesh.Trimesh
    if shape == "sphere":
        mesh = trimesh.creation.icosphere(subdivisions=2)
    elif shape == "cube":
        mesh = trimesh.creation.box().subdivide().subdivide()
    elif shape == "cone":
        mesh = trimesh.creation.cone(radius=1, height=rng.uniform(1.6, 2.4), sections=24).subdivide()
    else:
        mesh = trimesh.creation.torus(1, rng.uniform(0.2, 0.4), major_sections=20, minor_sections=8)
    mesh.apply_scale(rng.uniform(0.5, 5) * rng.uniform(0.9, 1.1, 3))
    mesh.apply_transform(trimesh.transformations.random_rotation_matrix(rng.random(3)))
    mesh.apply_translation(rng.uniform(-10, 10, 3))
    mesh.vertex_attributes["temperature"] = rng.normal(0, 0.3, len(mesh.vertices)).astype(np.float32)
    return mesh
