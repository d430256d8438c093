import pytest
import torch
import transformers as hf

from mmdata.store.format import pixel_kernels
from mmdata.store.format.pixels import PixelConverter, describe_processor


@pytest.mark.parametrize(
    ("name", "settings", "unused"),
    [
        ("Idefics3ImageProcessor", {}, "look_up"),
        ("Qwen2VLImageProcessor", {}, "look_up"),
        ("CLIPImageProcessor", {"image_mean": 0.3, "image_std": 0.7}, "look_up"),
        ("CLIPImageProcessor", {"do_normalize": False}, "standardize"),
        ("CLIPImageProcessorPil", {}, "standardize"),
    ],
)
def test_either_kernel_gives_the_table_bit_for_bit(monkeypatch, name, settings, unused):
    converter = PixelConverter(describe_processor(getattr(hf, name)(**settings)))
    monkeypatch.setattr(pixel_kernels, unused, None)
    # 259 is no multiple of a vector's width.
    pixels = (torch.arange(2 * 3 * 259) % 256).to(torch.uint8).view(2, 3, 7, 37)
    expected = converter.table[torch.arange(3).view(3, 1, 1), pixels.long()]
    assert torch.equal(
        converter.from_tiles([pixels], pixels.shape).view(torch.int32), expected.view(torch.int32)
    )
