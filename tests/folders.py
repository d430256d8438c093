"""Folders of small meshes and images."""

import numpy as np
from PIL import Image


def make(folder, *names):
    for name in names:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        match path.suffix.lower():
            case ".png" | ".jpg":
                Image.new("RGB", (2, 2)).save(path)
            case ".npy":
                np.save(path, np.zeros((4, 3)))
            case ".off":
                path.write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n")
            case _:
                path.write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    return folder
