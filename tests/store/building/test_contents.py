import io
import json
import os
import pickle
import shutil
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.utils.data import DataLoader, Subset

import mmdata
from mmdata import (
    Collator,
    ConcatDataset,
    DataError,
    DomainMesh,
    HuggingFaceTransform,
    Mesh,
    PreparedDataset,
    StoreError,
    load_memmap,
    multimodal_instruct_dataset,
    prepare,
)
from mmdata.datasets.sizes import size_of
from mmdata.io.lru_cache import LRUCache
from mmdata.store.building.contents import plan_contents
from mmdata.store.format import mesh_steps, pixels
from mmdata.store.format.manifest import read_manifest
from mmdata.store.format.records import digest
from mmdata.store.format.shards import check_shard
from mmdata.transforms import (
    Compact,
    Compose,
    Crop,
    CutPlane,
    MeshToText,
    Normalize,
    RandomRotate,
    RenderViews,
    Reorder,
    SampleCells,
    SampleFarthestPoints,
    SamplePoints,
    SelectFields,
    StandardizeFields,
)
from mmdata.transforms.meshes.compose import steps_of
from tests.families.vision_families import processor_and_config
from tests.samples import COLUMN_MAP, assert_same, bytes_transform, strip, write_ply


def noise(seed, width=40, height=24):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8))


def of_cells(transform, column, cells, **options):
    rows = [{"input": f"Row {n}?", "output": "Yes.", column: cell} for n, cell in enumerate(cells)]
    return multimodal_instruct_dataset(transform, source=rows, **options)


def of_file(transform, rows_file, **options):
    return multimodal_instruct_dataset(transform, source=rows_file, column_map=COLUMN_MAP, **options)


def shard_of(store):
    (shard,) = (store / "shards").iterdir()
    return load_memmap(shard)


def arrays_of(store, dtype):
    column = shard_of(store)["columns", dtype]
    return column["values"].split(column["offsets"].diff().tolist())


def records_text(store):
    return shard_of(store)["records", "values"].numpy().tobytes().decode()


def assert_same_at_every_epoch(stored, dataset):
    drawn = []
    for epoch in (0, 1, 5):
        stored.set_epoch(epoch)
        dataset.set_epoch(epoch)
        drawn.append(list(stored))
        assert_same(drawn[-1], list(dataset))
    with pytest.raises(AssertionError):
        assert_same(drawn[0], drawn[1])


@pytest.fixture
def pictures(tmp_path):
    """Five rows' cells: one file, none, two files of unlike shapes, the first again, and bytes."""
    wide, tall = str(tmp_path / "wide.jpg"), str(tmp_path / "tall.png")
    noise(0).save(wide)
    noise(1, 14, 50).save(tall)
    noise(2).save(file := io.BytesIO(), "PNG")
    return [wide, None, [tall, wide], wide, file.getvalue()]


def family_transform(family, back_end):
    processor, _ = processor_and_config(family)
    images = processor.image_processor
    processor.image_processor = getattr(transformers, type(images).__name__ + back_end).from_dict(
        images.to_dict()
    )
    return HuggingFaceTransform(processor)


@pytest.mark.filterwarnings("ignore:the model's chat template writes no end")
@pytest.mark.parametrize("back_end", ["", "Pil"])
@pytest.mark.parametrize("family", ["idefics3", "smolvlm", "llava", "llava_next", "qwen2_vl", "gemma3"])
def test_pixels_come_back_bit_for_bit_and_as_uint8_batches(tmp_path, pictures, family, back_end):
    transform = family_transform(family, back_end)
    dataset = of_cells(transform, "image", pictures)
    expected = list(dataset)
    for images in ("tiles", "encoded"):
        store = tmp_path / images
        assert_same(list(prepare(dataset, store, images=images)), expected)
        assert records_text(store).count(f'{{"{images}":') == 4
        assert "float32" not in shard_of(store)["columns"]
        small = PreparedDataset(store, pixels="uint8")
        batch = Collator(transform)(list(small))
        assert batch["pixel_values"].dtype == torch.uint8
        assert_same(small.normalize(batch), Collator(transform)(expected))
        # What runs on an accelerator.
        converter, uint8_pixels = small._restorer.uint8_converter(), batch["pixel_values"]
        assert_same(converter._gather(uint8_pixels), converter.from_tiles([uint8_pixels], uint8_pixels.shape))


def test_uint8_batches_are_refused_if_padding_cannot_be_told_from_black(tmp_path, pictures):
    processor, _ = processor_and_config("idefics3")
    processor.image_processor.do_pad = processor.image_processor.do_image_splitting = False
    prepare(of_cells(HuggingFaceTransform(processor), "image", pictures[:1]), tmp_path / "store")
    with pytest.raises(StoreError, match="do not mark their padding"):
        PreparedDataset(tmp_path / "store", pixels="uint8")


def test_encoded_images_are_the_files_own_bytes_once(tmp_path, vlm_transform, pictures):
    prepare(of_cells(vlm_transform, "image", pictures), tmp_path / "store", images="encoded")
    files = [(tmp_path / "wide.jpg").read_bytes(), (tmp_path / "tall.png").read_bytes(), pictures[-1]]
    assert [array.numpy().tobytes() for array in arrays_of(tmp_path / "store", "uint8")] == files


def test_a_tile_is_stored_once_whichever_images_stand_beside_it(tmp_path, vlm_transform, pictures):
    prepare(of_cells(vlm_transform, "image", pictures), tmp_path / "store", images="tiles")
    assert list(map(len, arrays_of(tmp_path / "store", "uint8"))) == [3 * 32 * 32] * 3


def test_images_without_a_file_and_edited_ones_are_encoded_without_loss(tmp_path, vlm_transform, pictures):
    to_messages = mmdata.InputOutputToMessages()

    def scribbling(row):
        sample = to_messages(row)
        for image in sample["messages"][0].get_media():
            image.paste("red", (0, 0, 2 * int(row["input"][4]), 9))
        return sample

    rows = [{"input": f"Row {n}", "output": "a", "image": c} for n, c in enumerate([*pictures, noise(3)])]
    dataset = mmdata.SFTDataset(source=rows, message_transform=scribbling, model_transform=vlm_transform)
    assert_same(list(prepare(dataset, tmp_path / "store", images="encoded")), list(dataset))


@pytest.mark.parametrize(
    ("limit", "kind", "said"), [(3072, "tiles", "uint8 tiles"), (3071, "encoded", "encoded")]
)
def test_default_goes_by_size_and_says_which(
    tmp_path, vlm_transform, pictures, monkeypatch, limit, kind, said
):
    monkeypatch.setattr("mmdata.store.building.media.images.MAX_TILE_BYTES", limit)
    dataset = of_cells(vlm_transform, "image", pictures[1:])
    assert said in plan_contents(dataset).description.partition(",")[0]
    assert_same(list(prepare(dataset, tmp_path / "store")), list(dataset))
    assert records_text(tmp_path / "store").count(f'{{"{kind}":') == 3


def test_tiles_that_would_not_come_back_exactly_stay_encoded(tmp_path, vlm_transform, monkeypatch):
    table_of = pixels._table_of
    monkeypatch.setattr(pixels, "_table_of", lambda each: table_of(each).nextafter(torch.tensor(9.0)))
    dataset = of_cells(vlm_transform, "image", [noise(0)])
    with pytest.warns(UserWarning, match="stay encoded"):
        stored = prepare(dataset, tmp_path / "store", images="tiles")
    assert_same(list(stored), list(dataset))


def test_uint8_is_refused_for_pixels_of_an_unknown_making(tmp_path, vlm_transform, pictures):
    both = ConcatDataset([of_cells(vlm_transform, "image", pictures), [{"pixel_values": torch.ones(1)}]])
    prepare(both, tmp_path / "store")
    with pytest.raises(StoreError, match="one HuggingFaceTransform"):
        PreparedDataset(tmp_path / "store", pixels="uint8")
    with pytest.raises(DataError, match="'float' or 'uint8'"):
        PreparedDataset(tmp_path / "store", pixels="half")
    with pytest.raises(DataError, match="'tiles' or 'encoded'"):
        plan_contents(both, "jpeg")


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


def test_media_of_many_rows_are_decoded_and_processed_once(tmp_path, vlm_transform, pictures, monkeypatch):
    write_ply(tmp_path / "mesh.ply", strip(9))
    rows = [{"input": "q", "output": "a", "image": pictures[0], "mesh": str(tmp_path / "mesh.ply")}] * 6
    steps = Compose([Normalize(), SampleCells(2)])
    dataset = multimodal_instruct_dataset(vlm_transform, source=rows, mesh_transform=steps)
    builder = plan_contents(dataset).builder(dataset)
    counted = [
        count_calls(monkeypatch, Image, "open"),
        count_calls(monkeypatch, mmdata.io.media, "read_mesh"),
        count_calls(monkeypatch, Normalize, "__call__"),
        count_calls(monkeypatch, type(vlm_transform.vision), "of_images"),
    ]
    assert len(list(builder)) == 6
    assert list(map(len, counted)) == [1, 1, 1, 1]
    prepare(dataset, tmp_path / "store")
    assert list(map(len, arrays_of(tmp_path / "store", "float32"))) == [33, 11]


def shift_in_place(mesh):
    mesh.points.add_(1)
    return mesh


def test_edits_of_a_shared_mesh_do_not_reach_the_next_row(tmp_path):
    def editing(sample):
        shift_in_place(sample["messages"][0].get_media("mesh")[0])
        return bytes_transform(sample)

    write_ply(tmp_path / "mesh.ply", strip(3))
    dataset = of_cells(editing, "mesh", [str(tmp_path / "mesh.ply")] * 3, mesh_transform=shift_in_place)
    assert_same(list(prepare(dataset, tmp_path / "store")), list(dataset))


def test_recent_keeps_what_was_used_last_within_its_bytes():
    cache, made = LRUCache(25_000), []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key), lambda _: 6_000)
    assert made == ["a", "b", "c", "b"]


RANDOM = [
    SampleCells(5),
    Compose([Normalize(), Compose([Reorder(), SampleCells(9)]), RandomRotate("z"), SamplePoints(7)]),
    Compose([SelectFields(["heat"]), SampleFarthestPoints(6), Crop([-np.inf] * 3, [9, 9, 9]), Compact()]),
    Compose([RandomRotate([1, 2, 3]), StandardizeFields({"heat": {"mean": 1, "std": 0.3}}), Reorder(True)]),
    Compose([mmdata.transforms.RandomScale(0.5, 2, per_axis=True), mmdata.transforms.Jitter(0.1, 0.2)]),
]


@pytest.mark.parametrize("steps", RANDOM)
def test_random_steps_run_at_read_time_with_the_datasets_draws(tmp_path, rows_file, vlm_transform, steps):
    options = {"mesh_transform": steps, "seed": 7, "filter_fn": lambda row: row["question"] != "Colour?"}
    dataset = of_file(vlm_transform, rows_file, **options)
    dataset.set_epoch(3)
    prepare(dataset, tmp_path / "store")
    stored = PreparedDataset(tmp_path / "store")
    assert_same_at_every_epoch(stored, dataset)
    for epoch in range(10):
        stored.set_epoch(epoch)
        points = torch.tensor([sum(mesh.n_points for mesh in sample["meshes"]) for sample in stored])
        assert (points <= stored.sizes["mesh_points"]).all()


def test_every_step_that_keeps_a_mesh_can_be_named_by_a_store():
    steps = [step for transform in RANDOM for step in steps_of(transform)]
    steps.append(CutPlane(normal=[1, 0, 0]))
    exported = set(mmdata.transforms.__all__) - {"Compose", "MeshToText", "RenderViews"}
    assert {type(step).__name__ for step in steps} == exported
    whole = Compose([SampleCells(1), *steps])
    assert mesh_steps.restore(json.loads(json.dumps([mesh_steps.describe(whole)])), None) == [whole]


def test_sizes_are_known_without_reading_samples(tmp_path, rows_file, vlm_transform, monkeypatch):
    dataset = of_file(vlm_transform, rows_file, mesh_transform=SampleCells(5))
    stored = prepare(dataset, tmp_path / "store", shard_bytes=1)
    monkeypatch.delattr("mmdata.store.format.shards.Shard.read")
    assert {key: sizes.tolist() for key, sizes in stored.sizes.items()} == {
        "tokens": [len(sample["tokens"]) for sample in dataset],
        "images": [1, 1, 0, 0, 2],
        "mesh_points": [15, 0, 4, 0, 19],
    }


def test_streams_pairs_domains_and_joined_datasets_keep_their_draws(tmp_path, rows_file, vlm_transform):
    stream = of_file(vlm_transform, rows_file, mesh_transform=SampleCells(5), streaming=True)
    assert_same_at_every_epoch(prepare(stream, tmp_path / "stream"), stream)

    sides = {
        side: [{"role": "user", "content": "q"}, {"role": "assistant", "content": side}]
        for side in ("chosen", "rejected")
    }
    rows = [{**sides, "mesh": [strip(30), DomainMesh(strip(20), {"wall": strip(9)})], "image": noise(0)}]
    pairs = mmdata.preference_dataset(vlm_transform, source=rows, mesh_transform=SamplePoints(4))
    first = of_file(bytes_transform, rows_file, mesh_transform=SampleCells(3), seed=1)
    joined = ConcatDataset([pairs, [{"plain": 1}], ConcatDataset([first])])
    stored = prepare(joined, tmp_path / "joined")
    assert_same_at_every_epoch(stored, joined)
    assert {name: sizes[0] for name, sizes in stored.sizes.items()} == size_of(pairs[0])

    some = prepare(Subset(first, [4, 0]), tmp_path / "some")
    some.set_epoch(first.epoch)
    assert_same(list(some), [first[4], first[0]])


@dataclass
class Jitter:
    random = True

    def __call__(self, mesh, rng):
        mesh.points.add_(float(rng.random()))
        return mesh


@pytest.mark.parametrize("large_bytes", [0, 1 << 20])
def test_a_users_random_step_is_passed_again(tmp_path, rows_file, monkeypatch, large_bytes):
    monkeypatch.setattr("mmdata.store.building.media.meshes._LARGE_BYTES", large_bytes)
    steps = Compose([shift_in_place, Jitter(), SampleCells(5)])
    dataset = of_file(bytes_transform, rows_file, mesh_transform=steps)
    prepare(dataset, store := tmp_path / "store")
    assert_same_at_every_epoch(PreparedDataset(store, mesh_transform=steps), dataset)
    with pytest.raises(StoreError, match=r"runs Jitter at read time.*mesh_transform="):
        PreparedDataset(store)[0]
    with pytest.raises(StoreError, match="not what the store was prepared with"):
        PreparedDataset(store, mesh_transform=Compose([shift_in_place, Jitter(), SampleCells(6)]))


def test_a_users_fixed_start_is_not_needed_again(tmp_path, rows_file):
    steps = Compose([shift_in_place, SampleCells(5)])
    dataset = of_file(bytes_transform, rows_file, mesh_transform=steps)
    prepare(dataset, tmp_path / "store")
    assert_same_at_every_epoch(PreparedDataset(tmp_path / "store"), dataset)


def test_an_error_of_a_step_at_read_time_is_not_taken_for_damage(tmp_path):
    class Failing(Jitter):
        armed = False

        def __call__(self, mesh, rng):
            if self.armed:
                raise DataError("no luck")
            return mesh

    step = Failing()
    prepare(of_cells(bytes_transform, "mesh", [None, strip(1)], mesh_transform=step), tmp_path / "store")
    step.armed = True
    with pytest.raises(DataError, match="row 1: no luck"):
        PreparedDataset(tmp_path / "store", mesh_transform=step)[1]


def test_a_store_cannot_name_other_classes(tmp_path, rows_file, vlm_transform):
    dataset = of_file(vlm_transform, rows_file, mesh_transform=SampleCells(5))
    prepare(dataset, store := tmp_path / "store", images="encoded")
    manifest = read_manifest(store)
    for known, other in [("SampleCells", "Popen"), ("Idefics3ImageProcessor", "AutoModel")]:
        contents = json.loads(json.dumps(manifest.contents).replace(known, other))
        (store / "manifest.json").write_bytes(manifest._replace(contents=contents).to_json())
        with pytest.raises(StoreError, match=other):
            PreparedDataset(store)[0]


def counting_points(sample):
    meshes = sample["messages"][0].get_media("mesh")
    try:
        return {"tokens": [1, *(int(mesh.points.sum()) for mesh in meshes)], "mask": [0] * (1 + len(meshes))}
    except Exception:
        return {"tokens": [0], "mask": [0]}


@pytest.mark.parametrize("last", [Compact(), MeshToText(), RenderViews(1, 16), lambda mesh: str(mesh.points)])
def test_a_draw_that_reaches_the_tokens_or_pixels_is_frozen_aloud(tmp_path, rows_file, vlm_transform, last):
    transform = counting_points if last == Compact() else vlm_transform
    dataset = of_file(transform, rows_file, mesh_transform=Compose([SampleCells(5), last]))
    with pytest.warns(UserWarning, match="keeps one draw"):
        stored = prepare(dataset, tmp_path / "store")
    stored.set_epoch(1)
    assert_same(list(stored), list(dataset))


def test_a_late_row_whose_tokens_depend_on_the_draw_is_refused(tmp_path):
    dataset = of_cells(counting_points, "mesh", [None] * 20 + [strip(9)], mesh_transform=SampleCells(2))
    with pytest.raises(StoreError, match=r"row 20.*reads this row's mesh"):
        prepare(dataset, tmp_path / "store")


def test_hidden_randomness_is_frozen_aloud(tmp_path, rows_file):
    class Wrapper:
        dataset = of_file(bytes_transform, rows_file, mesh_transform=SampleCells(5))

    rng = np.random.default_rng(0)
    undeclared = of_file(lambda sample: bytes_transform(sample) | {"noise": rng.random()}, rows_file)
    for dataset in (Wrapper(), undeclared, prepare(Wrapper.dataset, tmp_path / "store")):
        with pytest.warns(UserWarning, match="keeps one draw"):
            plan_contents(dataset)
    with warnings.catch_warnings(action="error"):
        plan_contents(of_file(counting_points, rows_file, mesh_transform=SampleCells(5, seed=0)))


@pytest.fixture
def huge(tmp_path, monkeypatch):
    monkeypatch.setattr("mmdata.store.building.media.row_media.HUGE_MESH_BYTES", 1000)
    strip(500).replace(global_data={"case": "wing"}).save(tmp_path / "huge")
    return tmp_path / "huge"


@pytest.mark.parametrize("steps", [None, SampleCells(5), Compose([SelectFields(["heat"]), SampleCells(5)])])
def test_a_huge_mesh_is_referred_to_and_not_copied(tmp_path, huge, lm_transform, steps):
    dataset = of_cells(lm_transform, "mesh", [str(huge)] * 3, mesh_transform=steps)
    stored = prepare(dataset, tmp_path / "store")
    assert "float32" not in shard_of(tmp_path / "store")["columns"]
    stored[0]["meshes"][0].points.zero_()
    assert_same_at_every_epoch(stored, dataset) if steps else assert_same(list(stored), list(dataset))


def test_a_small_folder_and_a_small_result_are_copied(tmp_path, huge):
    strip(2).save(tmp_path / "small")
    small = of_cells(bytes_transform, "mesh", [str(tmp_path / "small")])
    cut = of_cells(bytes_transform, "mesh", [str(huge)], mesh_transform=SampleCells(4, seed=1))
    expected, stored = [*small, *cut], prepare(ConcatDataset([small, cut]), tmp_path / "store")
    shutil.rmtree(huge)
    shutil.rmtree(tmp_path / "small")
    assert_same(list(stored), expected)


def shift_through_numpy(mesh):
    mesh.points.numpy()[:] += 1
    return mesh


@pytest.mark.parametrize("start", [Normalize(), shift_in_place, shift_through_numpy])
def test_a_huge_mesh_that_the_start_changes_is_copied_aloud(tmp_path, huge, start):
    dataset = of_cells(
        bytes_transform, "mesh", [str(huge)] * 2, mesh_transform=Compose([start, SampleCells(5)])
    )
    with pytest.warns(UserWarning, match="holds a copy"):
        assert_same_at_every_epoch(prepare(dataset, tmp_path / "store"), dataset)


@pytest.mark.parametrize("change", ["moved", "saved again", "edited", "file deleted"])
def test_a_referenced_mesh_that_is_gone_or_changed_is_an_error(tmp_path, huge, change):
    stored = prepare(of_cells(bytes_transform, "mesh", [str(huge)]), store := tmp_path / "store")
    (entry,) = read_manifest(store).shards
    check_shard(store / "shards" / entry.name, entry)
    assert stored[0]["meshes"] == [Mesh.load(huge)]
    points = huge / "points.memmap"
    if change == "moved":
        huge.rename(tmp_path / "elsewhere")
    elif change == "saved again":
        strip(501).save(huge)
    elif change == "edited":
        points.write_bytes(points.read_bytes()[::-1])
        os.utime(points, ns=(0, points.stat().st_mtime_ns + 1))
    else:
        points.unlink()
    for use in (lambda: stored[0], lambda: check_shard(store / "shards" / entry.name, entry)):
        with pytest.raises(StoreError, match="is missing" if change == "moved" else "has changed") as caught:
            use()
        assert caught.value.file == str(huge)


def test_a_large_stored_mesh_is_not_copied_for_a_draw(tmp_path, monkeypatch):
    monkeypatch.setattr("mmdata.store.building.media.meshes._LARGE_BYTES", 1000)
    dataset = of_cells(bytes_transform, "mesh", [strip(500)], mesh_transform=SampleCells(5))
    stored = prepare(dataset, tmp_path / "store")
    monkeypatch.delattr("mmdata.store.format.columns.Column.tensor")
    assert_same_at_every_epoch(stored, dataset)


def test_builders_give_the_same_in_any_order_and_after_pickling(rows_file, vlm_transform):
    dataset = of_file(vlm_transform, rows_file, mesh_transform=RANDOM[1])
    contents = plan_contents(dataset)
    forward = [digest(sample) for sample in contents.builder(dataset)]
    other = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(contents)).builder(dataset)))
    assert [digest(other[index]) for index in reversed(range(5))] == forward[::-1]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_epoch_reaches_persistent_workers(tmp_path, rows_file, vlm_transform, method):
    dataset = of_file(vlm_transform, rows_file, mesh_transform=SampleCells(5))
    stored = prepare(dataset, tmp_path / "store")
    assert len(pickle.dumps(stored)) < 1000
    loader = DataLoader(
        stored, collate_fn=list, num_workers=1, multiprocessing_context=method, persistent_workers=True
    )
    for epoch in range(2):
        stored.set_epoch(epoch)
        dataset.set_epoch(epoch)
        assert_same([sample for (sample,) in loader], list(dataset))


def test_packs_of_uint8_tiles_normalise_to_the_usual_batch(tmp_path, rows_file, vlm_transform):
    stored = prepare(of_file(vlm_transform, rows_file), tmp_path / "store")
    small = PreparedDataset(stored.path, pixels="uint8")
    usual, batch = (
        Collator(vlm_transform)(list(mmdata.PackedDataset(each, max_seq_len=int(stored.lengths.max()) + 9)))
        for each in (stored, small)
    )
    assert not batch["pixel_attention_mask"].all()
    assert_same(small.normalize(batch), usual)
