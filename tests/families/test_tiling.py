import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from mmdata.families.inputs import VisionInputs
from mmdata.families.tiling import gives_own_tiles, tile_images
from mmdata.store.building.changes.fingerprint import fingerprint
from tests.families.vision_families import processor_and_config
from tests.samples import assert_same

SIZES = {"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}}
SETTINGS = [
    {},
    {"do_image_splitting": False},
    {"do_resize": False},
    {"do_pad": False},
    {"do_normalize": False},
    {"resample": Image.Resampling.BICUBIC, "image_mean": [0.1, 0.2, 0.7], "image_std": 0.3},
    {"size": {"height": 40, "width": 70}},
]


def noise(*sizes):
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(256, size=(*size, 3), dtype=np.uint8)) for size in sizes]


def own_pixels(processor, images):
    return processor(text=[processor.image_token], images=[images], return_tensors="pt")["pixel_values"][0]


@pytest.mark.parametrize("name", ["Idefics3ImageProcessor", "SmolVLMImageProcessor"])
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: "-".join(settings))
def test_tiles_are_the_image_processors_own(name, settings):
    processor = getattr(hf, name)(**SIZES | settings)
    images = noise((1, 1), (3, 3), (32, 32), (96, 96), (5, 200), (131, 47), (33, 64))
    assert gives_own_tiles(processor)
    for as_uint8 in (False, True):
        options = {"do_rescale": False, "do_normalize": False} if as_uint8 else {}
        own = dict(processor([images], return_tensors="pt", return_row_col_info=True, **options))
        if as_uint8:
            own["pixel_values"] = own["pixel_values"].to(torch.uint8)
        if processor.do_pad:
            own["pixel_attention_mask"] = own["pixel_attention_mask"].bool()
        ours = tile_images(processor, images, as_uint8)
        assert_same(dict(sorted(ours.items())), dict(sorted(own.items())))


@pytest.mark.parametrize("family", ["idefics3", "smolvlm"])
def test_a_row_is_the_same_by_tiling_and_by_the_processor(family, monkeypatch):
    processor, _ = processor_and_config(family, stock=False)
    images = noise((40, 9), (20, 20))
    with monkeypatch.context() as patch:
        patch.setattr("mmdata.families.inputs.is_tiling", lambda processor: False)
        expected = VisionInputs(processor).of_images(images)
    vision = VisionInputs(processor)
    vision.of_images(images)
    monkeypatch.delattr("mmdata.families.inputs.process_row")
    assert_same(vision.of_images(images), expected)


def test_a_processor_that_takes_other_steps_is_run_itself(monkeypatch):
    processor, _ = processor_and_config("idefics3", stock=False)
    images = noise((40, 9))
    mirrored = VisionInputs(processor).of_images([images[0].transpose(Image.Transpose.FLIP_LEFT_RIGHT)])
    kind = type(processor.image_processor)
    stock = kind.process_image
    monkeypatch.setattr(kind, "process_image", lambda *args, **more: stock(*args, **more).flip(-1))
    assert not gives_own_tiles(processor.image_processor)
    assert_same(VisionInputs(processor).of_images(images), mirrored)


class Mirroring(hf.Idefics3ImageProcessor):
    def process_image(self, *args, **more):
        return super().process_image(*args, **more).flip(-1)


@pytest.mark.parametrize("change", ["subclass", "call settings", "overruled setting"])
def test_a_processor_that_is_changed_after_its_first_use_gives_its_own_pixels(change):
    processor, _ = processor_and_config("idefics3", stock=False)
    processor.tokenizer.init_kwargs["do_normalize"] = True
    images, vision = noise((40, 9)), VisionInputs(processor)
    vision.of_images(images)
    if change == "subclass":
        processor.image_processor = Mirroring(**processor.image_processor.to_dict())
    elif change == "call settings":
        processor.images_kwargs = {**processor.images_kwargs, "image_mean": [0.1] * 3}
    else:
        processor.image_processor.do_normalize = False
    assert_same(vision.of_images(images)[1]["pixel_values"], own_pixels(processor, images))


def test_a_call_setting_that_only_affects_large_images_is_followed():
    processor, _ = processor_and_config("idefics3", stock=False)
    processor.image_processor = hf.Idefics3ImageProcessor(
        do_resize=False, do_image_splitting=True, max_image_size={"longest_edge": 512}
    )
    processor.images_kwargs = {**processor.images_kwargs, "do_image_splitting": False}
    images = noise((9, 600))
    assert_same(VisionInputs(processor).of_images(images)[1]["pixel_values"], own_pixels(processor, images))


def test_a_trial_does_not_make_a_store_out_of_date():
    vision = VisionInputs(processor_and_config("idefics3", stock=False)[0])
    before = fingerprint(vision).digest
    vision.of_images(noise((40, 9)))
    assert before
    assert fingerprint(vision).digest == before


def test_a_subclass_is_run_itself():
    class Idefics3ImageProcessor(hf.Idefics3ImageProcessor):
        pass

    assert not gives_own_tiles(Idefics3ImageProcessor(**SIZES))
