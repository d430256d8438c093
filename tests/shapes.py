"""Meshes whose sections and pictures are known."""

import itertools

import numpy as np
import torch
from PIL import Image

import mmdata
from mmdata import Mesh

SLOPE = torch.tensor([2.0, -3, 5], dtype=torch.float64)


def grid(xs=(0, 0.5, 1), ys=(0, 0.5, 1), zs=(0, 0.5, 1), dtype=torch.float64):
    """Six tetrahedra in each box, half of them inside out, with a linear field."""
    points = torch.tensor(list(itertools.product(xs, ys, zs)), dtype=torch.float64)
    ids = np.arange(len(points)).reshape(len(xs), len(ys), len(zs))
    steps = (len(ys) * len(zs), len(zs), 1)
    paths = np.array([np.cumsum([0, *order]) for order in itertools.permutations(steps)])
    cells = (ids[:-1, :-1, :-1].reshape(-1, 1, 1) + paths).reshape(-1, 4)
    fields = {"p": points @ SLOPE, "id": torch.arange(len(points))}
    return Mesh(points.to(dtype), cells, fields, {"id": torch.arange(len(cells))}, {"mach": 2})


def textured_sign(folder):
    """A unit square that is red inside a white border, so that its corners are all white."""
    image = Image.new("RGB", (8, 8), "white")
    image.paste((255, 0, 0), (2, 2, 6, 6))
    image.putpixel((2, 2), (0, 0, 255))
    image.save(folder / "sign.png")
    (folder / "sign.mtl").write_text("newmtl paint\nmap_Kd sign.png\n")
    corners = "".join(f"v {x} {y} 0\nvt {x} {y}\n" for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)])
    faces = "usemtl paint\nf 1/1 2/2 3/3\nf 1/1 3/3 4/4\n"
    (folder / "sign.obj").write_text(f"mtllib sign.mtl\n{corners}{faces}")
    return mmdata.read_mesh(folder / "sign.obj")
