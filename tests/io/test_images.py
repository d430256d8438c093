import io

import numpy as np
import pytest
from PIL import Image

from mmdata import DataError, load_image


def saved(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def pixels(image):
    assert image.mode == "RGB"
    return np.asarray(image).tolist()


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_orientation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    wide = Image.fromarray(np.array([[[255, 0, 0], [0, 0, 255]]], dtype=np.uint8))
    image = load_image(saved(wide, format, exif=exif, lossless=True))
    assert pixels(image) == pixels(load_image(image)) == [[[255, 0, 0]], [[0, 0, 255]]]


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        ("RGBA", (0, 0, 0, 0), "PNG", [255, 255, 255]),
        ("RGBA", (255, 0, 0, 128), "PNG", [255, 127, 127]),
        ("LA", (0, 51), "PNG", [204, 204, 204]),
        ("L", 7, "PNG", [7, 7, 7]),
        ("1", 1, "PNG", [255, 255, 255]),
        ("CMYK", (255, 0, 0, 0), "TIFF", [0, 255, 255]),
        ("I;16", 257 * 100, "PNG", [100, 100, 100]),
        ("F", 0.2, "TIFF", [51, 51, 51]),
    ],
)
def test_modes_become_rgb(mode, colour, format, expected):
    assert pixels(load_image(saved(Image.new(mode, (1, 1), colour), format))) == [[expected]]


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "PPM"])
def test_image_is_plain_and_editing_it_leaves_its_source_alone(tmp_path, format):
    source = Image.new("RGB", (1, 1), "red")
    source.save(tmp_path / "a", format)
    for each in (tmp_path / "a", source):
        image = load_image(each)
        image.putpixel((0, 0), (1, 2, 3))
        assert (type(image), pixels(load_image(each))) == (Image.Image, [[[255, 0, 0]]])


def test_transparent_palette_entry_is_white():
    image = Image.fromarray(np.array([[0, 1]], dtype=np.uint8))
    image.putpalette([9, 9, 9, 0, 200, 0])
    assert pixels(load_image(saved(image, transparency=0))) == [[[255, 255, 255], [0, 200, 0]]]


def test_format_is_told_by_content_and_an_animation_gives_its_first_frame(tmp_path):
    first, second = Image.new("RGB", (1, 1), "red"), Image.new("RGB", (1, 1), "blue")
    (tmp_path / "a.jpg").write_bytes(saved(first, "GIF", save_all=True, append_images=[second]))
    assert pixels(load_image(tmp_path / "a.jpg")) == [[[255, 0, 0]]]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "no such image file"),
        (b"<html>", "not an image"),
        (saved(Image.effect_noise((64, 64), 50))[:500], "truncated"),
        (saved(Image.new("F", (1, 1), 300.0), "TIFF"), "brightness is not defined"),
    ],
    ids=["missing", "text", "cut", "unscaled"],
)
def test_bad_files_are_named(tmp_path, content, reason):
    path = tmp_path / "a.png"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(DataError, match=reason) as caught:
        load_image(path)
    assert caught.value.file == str(path)


def test_too_many_pixels_names_the_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(DataError, match="MAX_IMAGE_PIXELS"):
        load_image(saved(Image.new("L", (8, 8))))


def test_real_images(corpus):
    images = {path.name: load_image(path) for path in (corpus / "images").iterdir() if path.suffix != ".md"}
    assert {image.mode for image in images.values()} == {"RGB"}
    upright, turned = (np.asarray(images[f"Landscape_{n}.jpg"], dtype=float) for n in (1, 6))
    assert np.abs(upright - turned).mean() < 5
    assert np.asarray(images["fullhead15.png"]).max() == round(3714 / 257)
