import hashlib
import inspect
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import ImageOps
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.transforms import v2

import mmdata
from mmdata import DataError
from mmdata.config.components import check_components, instantiate
from mmdata.transforms import Compose, RenderViews
from tests.augmenting import dim, generator_states, noise, questions
from tests.samples import bytes_transform, strip

PHOTO = noise(12, 8)


def with_images(sample):
    images = [image for message in sample["messages"] for image in message.get_media()]
    return bytes_transform(sample) | {"images": [image.tobytes() for image in images]}


def given(image_transform, image=PHOTO):
    return questions(bytes_transform, [image], image_transform=image_transform).messages(0)[0].get_media()[0]


def test_draws_are_those_of_generators_seeded_as_the_manual_says():
    dataset = questions(with_images, [None, [PHOTO, PHOTO]], image_transform=dim, seed=7)
    dataset.set_epoch(3)
    expected = []
    for text in (b"[7, 3, 1, 0]", b"[7, 3, 1, 1]"):
        digest = hashlib.blake2b(text, digest_size=24).digest()
        first, second, third = (int.from_bytes(digest[at : at + 8], "little") for at in (0, 8, 16))
        random.seed(first)
        np.random.seed([second >> 32, second & 0xFFFFFFFF])
        torch.manual_seed(third)
        expected.append(dim(PHOTO).tobytes())
    assert dataset[1]["images"] == expected


@pytest.mark.parametrize("step", [dim, v1.ColorJitter(0.5, 0.5), v2.ColorJitter(0.5, 0.5)])
def test_each_seed_epoch_row_and_image_has_a_draw_of_its_own(step):
    drawn = []
    for seed, epoch in [(0, 0), (0, 1), (1, 0), (0, 0)]:
        dataset = questions(with_images, [[PHOTO, PHOTO]] * 2, image_transform=step, seed=seed)
        dataset.set_epoch(epoch)
        drawn += [image for sample in dataset for image in sample["images"]]
    assert (len(set(drawn[:12])), drawn[12:]) == (12, drawn[:4])


def test_workers_threads_streams_and_filters_give_the_same_draws():
    def build(**options):
        rows = [{"input": str(n), "output": "a", "image": PHOTO} for n in range(6)]
        dataset = mmdata.vqa_dataset(with_images, source=rows, image_transform=dim, **options)
        dataset.set_epoch(2)
        return dataset

    expected = list(build())
    assert list(DataLoader(build(), batch_size=None, num_workers=2)) == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(build().__getitem__, [*range(6)] * 5)) == expected * 5
    assert list(build(streaming=True)) == expected
    assert list(build(filter_fn=lambda row: row["input"] > "2")) == expected[3:]


def test_global_generators_are_left_as_they_were_even_after_an_error():
    def failing(image):
        raise KeyError(dim(image).mode)

    before = generator_states()
    given(dim)
    with pytest.raises(KeyError):
        given(failing)
    assert generator_states() == before


def test_a_loader_warns_if_the_epoch_is_never_set():
    loader = DataLoader(questions(with_images, [PHOTO], image_transform=dim), collate_fn=list)
    assert list(loader) == list(loader)
    with pytest.warns(UserWarning, match="set_epoch"):
        list(loader)


def test_both_sides_of_a_pair_get_the_same_draw():
    row = {"prompt": "Which?", "chosen": "This.", "rejected": "That.", "image": PHOTO}
    (pair,) = mmdata.preference_dataset(with_images, source=[row], image_transform=dim)
    assert pair["chosen_images"] == pair["rejected_images"] != [PHOTO.tobytes()]


def test_an_edit_in_place_reaches_no_image_or_message_of_the_users():
    def blacken(image):
        image.paste(0, (0, 0, *image.size))
        return image

    image = PHOTO.copy()
    turns = [mmdata.Message("user", [{"type": "image", "content": image}]), mmdata.Message("assistant", "A")]
    dataset = mmdata.SFTDataset(
        source=[{"n": 0}],
        message_transform=lambda row: {"messages": turns},
        model_transform=with_images,
        image_transform=blacken,
    )
    assert dataset[0]["images"] == [bytes(12 * 8 * 3)]
    assert turns[0].get_media()[0].tobytes() == image.tobytes() == PHOTO.tobytes()


def test_views_of_a_mesh_are_augmented_too():
    rows = [{"input": "q", "output": "a", "mesh": strip(2)}]
    views = RenderViews(2, size=8, up="z")
    dataset = mmdata.vqa_dataset(with_images, source=rows, mesh_transform=views)
    dataset.image_transform = ImageOps.invert
    assert dataset[0]["images"] == [ImageOps.invert(view).tobytes() for view in views(strip(2))]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (np.asarray, PHOTO),
        (v1.PILToTensor(), PHOTO),
        (v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(1)]), ImageOps.mirror(PHOTO)),
        (Compose([ImageOps.mirror, ImageOps.flip]), PHOTO.rotate(180)),
        (v2.Grayscale(), PHOTO.convert("L")),
        (v2.Compose([v2.Grayscale(), v2.ToImage()]), PHOTO.convert("L")),
        (lambda image: np.asarray(image)[..., 0], PHOTO.getchannel(0)),
    ],
)
def test_uint8_and_grey_results_become_rgb_images(step, expected):
    image = given(step)
    assert (image.mode, image.size, image.tobytes()) == ("RGB", (12, 8), expected.convert("RGB").tobytes())


@pytest.mark.parametrize(
    "step",
    [
        v1.ToTensor(),
        v1.FiveCrop(4),
        lambda image: None,
        lambda image: np.asarray(image) / 255,
        lambda image: torch.from_numpy(np.array(image)),
        lambda image: v1.PILToTensor()(image)[None],
        lambda image: image.crop((0, 0, 0, 0)),
    ],
)
def test_a_result_that_is_no_image_is_refused_with_its_row(step):
    with pytest.raises(DataError) as caught:
        list(questions(bytes_transform, [None, PHOTO], image_transform=step))
    assert (caught.value.row, caught.value.code) == (1, "image_transform_failed")


@pytest.mark.parametrize("step", [v2.ColorJitter, [dim], "dim"])
def test_what_is_no_transform_is_refused_at_once(step):
    with pytest.raises(DataError, match="image_transform"):
        questions(bytes_transform, [None], image_transform=step)


def test_whatever_takes_a_mesh_transform_for_samples_takes_an_image_transform():
    names = [name for name in dir(mmdata) if name.endswith(("_dataset", "Dataset"))]
    keywords = {name: inspect.signature(getattr(mmdata, name).__init__).parameters for name in names}
    keywords |= {
        name: inspect.signature(getattr(mmdata, name)).parameters for name in names if name.islower()
    }
    takers = [
        [name for name in names if key in keywords[name]] for key in ("mesh_transform", "image_transform")
    ]
    assert takers[0] == takers[1]
    assert {"SFTDataset", "PreparedDataset", "preference_dataset", "cap3d_dataset"} <= set(takers[1])


@pytest.mark.parametrize("module", ["torchvision.transforms", "torchvision.transforms.v2"])
def test_a_config_names_nested_transforms(module, tmp_path):
    def component(name, **arguments):
        return {"_component_": f"{module}.{name}", **arguments}

    PHOTO.save(tmp_path / "a.png")
    jitter = component("ColorJitter", brightness=0.2, contrast=[0.5, 1.5])
    crop = component("RandomResizedCrop", size=6, scale=[0.5, 1])
    section = {
        "_component_": "mmdata.vqa_dataset",
        "source": [{"input": "q", "output": "a", "image": str(tmp_path / "a.png")}],
        "image_transform": component(
            "Compose", transforms=[crop, component("RandomApply", transforms=[jitter], p=1)]
        ),
    }
    check_components(section, "dataset")
    kinds = v2 if module.endswith("v2") else v1
    steps = [kinds.RandomResizedCrop(6, (0.5, 1)), kinds.RandomApply([kinds.ColorJitter(0.2, (0.5, 1.5))], 1)]
    assert instantiate(section, with_images)[0]["images"] == [given(kinds.Compose(steps)).tobytes()]
