import pickle

import pytest
import torch
from PIL import ImageOps
from torchvision.transforms import v2

import mmdata
from mmdata import Collator, DataError, HuggingFaceTransform, PreparedDataset, StoreError, prepare
from mmdata.store.building.media.augmented_images import fits_any_size
from mmdata.transforms import RenderViews, SamplePoints
from tests.augmenting import dim, noise, questions, stretch, transform_of
from tests.families.vision_families import FAMILIES, processor_and_config
from tests.samples import assert_same, bytes_transform, strip

pytestmark = pytest.mark.filterwarnings("ignore:the model's chat template writes no end")

PHOTO = noise(40, 16)


@pytest.fixture
def cells(tmp_path):
    noise(16, 33).save(tall := tmp_path / "tall.jpg")
    return [str(tall), None, [PHOTO, str(tall)], str(tall)]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def assert_same_in_epochs(stored, dataset):
    for epoch in (0, 1, 5):
        stored.set_epoch(epoch)
        dataset.set_epoch(epoch)
        assert_same(list(stored), list(dataset))


@pytest.mark.parametrize("step", [dim, v2.RandomResizedCrop(24)], ids=["same size", "fixed size"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_store_equals_its_dataset_in_every_epoch(family, step, cells, store):
    if family == "smolvlm":
        pytest.importorskip("num2words", reason="SmolVLM2's processor needs it")
    dataset = questions(transform_of(family), cells, image_transform=step, seed=3)
    dataset.set_epoch(2)
    stored = prepare(dataset, store)
    first = stored[0]["pixel_values"]
    assert_same_in_epochs(stored, dataset)
    assert not torch.equal(stored[0]["pixel_values"], first)
    assert_same(stored.sizes, prepare(list(dataset), store.with_name("plain")).sizes)


@pytest.mark.parametrize("family", ["llava", "gemma3"])
def test_any_size_is_stored_where_the_tokens_do_not_depend_on_it(family, cells, store):
    dataset = questions(transform_of(family), cells, image_transform=stretch)
    assert_same_in_epochs(prepare(dataset, store), dataset)


@pytest.mark.parametrize("family", ["idefics3", "llava_next", "qwen2_vl"])
def test_varying_sizes_are_refused_before_a_shard_is_written(family, store):
    with pytest.raises(StoreError) as caught:
        prepare(questions(transform_of(family), [None, PHOTO], image_transform=stretch), store)
    assert (caught.value.row, list(store.glob("shards/*"))) == (1, [])


def test_crops_of_large_images_count_as_varying_sizes(tmp_path):
    processor_and_config("gemma3")[0].save_pretrained(tmp_path / "gemma")
    transform = HuggingFaceTransform(tmp_path / "gemma", processor_kwargs={"do_pan_and_scan": True})
    assert (fits_any_size(transform.vision), fits_any_size(transform_of("gemma3").vision)) == (False, True)


def test_a_varying_size_is_found_in_a_row_that_the_plan_did_not_see(store):
    dataset = questions(
        transform_of("qwen2_vl"),
        [None] * 20 + [PHOTO],
        image_transform=stretch,
        streaming=True,
        on_error="skip",
    )
    with pytest.raises(StoreError) as caught:
        prepare(dataset, store)
    assert caught.value.row == 20


def test_a_draw_of_another_size_is_refused_when_it_is_read(store):
    # Turned, the image has as many tiles as before, but other tokens between them.
    prepare(questions(transform_of("idefics3"), [None, PHOTO], image_transform=lambda image: image), store)
    with pytest.raises(StoreError) as caught:
        PreparedDataset(store, image_transform=lambda image: image.rotate(90, expand=True))[1]
    assert caught.value.row == 1


@pytest.mark.parametrize(
    ("step", "kind"), [(lambda image: None, DataError), (lambda image: int("x"), ValueError)]
)
def test_an_error_of_the_transform_does_not_pass_for_damage(step, kind, store):
    prepare(questions(transform_of("llava"), [None, PHOTO], image_transform=lambda image: image), store)
    with pytest.raises(kind, match="row 1") as caught:
        PreparedDataset(store, image_transform=step)[1]
    assert type(caught.value) is kind


def test_a_file_is_kept_once_as_its_bytes_even_if_tiles_are_asked_for(cells, store, tmp_path):
    prepare(questions(transform_of("idefics3"), [cells[0]] * 3, image_transform=dim), store, images="tiles")
    (column,) = store.glob("shards/*/columns/uint8/values.memmap")
    assert column.read_bytes() == (tmp_path / "tall.jpg").read_bytes()


def test_a_read_transforms_each_image_once_and_only_if_it_is_wanted(cells, store):
    seen = []
    prepare(questions(transform_of("qwen2_vl"), cells, image_transform=lambda image: image), store)
    stored = PreparedDataset(store, image_transform=lambda image: seen.append(image.size) or image)
    assert (list(stored.read(2, lambda key: key == "tokens")), seen) == (["tokens"], [])
    assert ("image_grid_thw" in stored[2], seen) == (True, [(40, 16), (16, 33)])


def test_a_reader_needs_the_transform_that_the_store_names(cells, store):
    dataset = questions(transform_of("llava"), cells, image_transform=dim)
    prepare(dataset, store)
    assert_same_in_epochs(pickle.loads(pickle.dumps(PreparedDataset(store, image_transform=dim))), dataset)
    for wrong in (None, stretch, [dim, dim]):
        with pytest.raises(StoreError) as caught:
            PreparedDataset(store, image_transform=wrong)
        assert caught.value.file == str(store)
    plain = prepare(questions(transform_of("llava"), cells), store)
    assert (list(plain.manifest.contents), plain.random) == (
        ["images", "image_processors", "mesh_transforms"],
        False,
    )
    with pytest.raises(StoreError):
        PreparedDataset(store, image_transform=dim)


def test_workers_and_a_second_call_give_the_same_store(cells, store, capsys):
    def build():
        return questions(transform_of("qwen2_vl"), cells, image_transform=v2.ColorJitter(0.5))

    shards = prepare(build(), store.with_name("other"), num_workers=2).manifest.shards
    assert prepare(build(), store).manifest.shards == shards
    assert_same_in_epochs(prepare(build(), store), build())
    assert "is up to date" in "".join(capsys.readouterr())


def test_joined_datasets_keep_their_own_transforms(cells, store):
    steps = [dim, None, ImageOps.mirror, dim]
    dataset = mmdata.ConcatDataset(
        [questions(transform_of("llava"), cells, image_transform=each) for each in steps]
    )
    prepare(dataset, store)
    assert_same_in_epochs(PreparedDataset(store, image_transform=[dim, ImageOps.mirror]), dataset)


def test_a_stream_is_stored_with_the_draws_of_its_rows(cells, store):
    stream = questions(transform_of("qwen2_vl"), cells, image_transform=dim, streaming=True)
    assert_same_in_epochs(prepare(stream, store), stream)


@pytest.mark.parametrize("mesh_transform", [RenderViews(2, size=16, up="z"), SamplePoints(5)])
def test_images_are_augmented_beside_meshes_and_their_views(mesh_transform, store):
    rows = [{"input": "q", "output": "a", "image": PHOTO, "mesh": strip(4)}]
    dataset = mmdata.vqa_dataset(
        transform_of("qwen2_vl"), source=rows, mesh_transform=mesh_transform, image_transform=dim
    )
    assert_same_in_epochs(prepare(dataset, store), dataset)


def test_the_sides_of_a_pair_are_equal_and_share_no_tensor(store):
    row = {"prompt": "Which?", "chosen": "This.", "rejected": "That.", "image": PHOTO}
    dataset = mmdata.preference_dataset(transform_of("qwen2_vl"), source=[row], image_transform=dim)
    assert_same_in_epochs(stored := prepare(dataset, store), dataset)
    pair = stored[0]
    pair["chosen_pixel_values"].zero_()
    assert_same(pair["rejected_pixel_values"], dataset[0]["chosen_pixel_values"])


@pytest.mark.filterwarnings("ignore:.*cut to max_seq_len")
def test_a_cut_sample_keeps_the_draws_of_its_first_images(store):
    turns = [{"role": role, "content": text} for role, text in [("user", "<image>q"), ("assistant", "a")] * 2]
    rows = [{"conversations": turns, "images": [PHOTO, noise(16, 16)]}]
    transform = HuggingFaceTransform(processor_and_config("qwen2_vl")[0])
    transform.max_seq_len = len(mmdata.multimodal_chat_dataset(transform, source=rows)[0]["tokens"]) - 15
    dataset = mmdata.multimodal_chat_dataset(transform, source=rows, image_transform=dim)
    assert len(dataset[0]["image_grid_thw"]) == 1
    assert_same_in_epochs(prepare(dataset, store), dataset)


@pytest.mark.parametrize("family", ["idefics3", "qwen2_vl"])
def test_uint8_pixels_normalize_to_the_datasets(family, cells, store):
    dataset, collate = (
        questions(transform_of(family), cells, image_transform=dim),
        Collator(transform_of(family)),
    )
    prepare(dataset, store)
    compact = PreparedDataset(store, image_transform=dim, pixels="uint8")
    batch = collate(list(compact))
    assert batch["pixel_values"].dtype == torch.uint8
    assert_same(compact.normalize(batch)["pixel_values"], collate(list(dataset))["pixel_values"])


def test_a_model_transform_of_the_users_keeps_one_draw_with_a_warning(store):
    def with_image(sample):
        return bytes_transform(sample) | {"image": sample["messages"][0].get_media()[0].tobytes()}

    dataset = questions(with_image, [PHOTO], image_transform=dim)
    with pytest.warns(UserWarning, match="keeps one draw"):
        stored = prepare(dataset, store)
    stored.set_epoch(1)
    assert_same(list(stored), list(dataset))


def test_an_image_processor_that_a_reader_cannot_rebuild_is_refused(store):
    processor = processor_and_config("llava")[0]

    class Own(type(processor.image_processor)):
        pass

    processor.image_processor = Own.from_dict(processor.image_processor.to_dict())
    with pytest.raises(StoreError) as caught:
        prepare(questions(HuggingFaceTransform(processor), [None, PHOTO], image_transform=dim), store)
    assert caught.value.row == 1
