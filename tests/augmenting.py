"""Images, image transforms and datasets for the tests of augmentation."""

import random
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageEnhance

from mmdata import HuggingFaceTransform, multimodal_instruct_dataset
from tests.families.vision_families import processor_and_config


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


def dim(image):
    """Darken by a draw from each of the global generators."""
    factor = (random.random() + np.random.random() + torch.rand(()).item()) / 3
    return ImageEnhance.Brightness(image).enhance(factor)


def stretch(image):
    return image.resize((random.randint(8, 48), random.randint(8, 48)))


def generator_states():
    return repr([random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2:]]), bytes(
        torch.get_rng_state().tolist()
    )


@cache
def transform_of(family):
    return HuggingFaceTransform(processor_and_config(family)[0], mesh_tokens=2)


def questions(transform, cells, **options):
    """A dataset with a row for each image cell."""
    rows = [{"input": "What?", "output": "This.", "image": cell} for cell in cells]
    return multimodal_instruct_dataset(transform, source=rows, **options)
