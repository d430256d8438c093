import copy
from itertools import accumulate
from unittest import mock

import pytest
import torch

from mmdata import DataError, MeshEncoder, PatchEncoder
from mmdata.models.encoders import patch_layout
from mmdata.models.encoders.patch_statistics import peak_places
from mmdata.models.encoders.standardizer import Standardizer

SIZES = {"n_tokens": 3, "hidden_size": 8, "width": 16}
COUNTS = [0, 1, 5, 128, 0, 700, 0]


def encoder_of(field_width=0, global_width=0, **options):
    torch.manual_seed(0)
    return PatchEncoder(field_width=field_width, global_width=global_width, n_patches=16, **SIZES, **options)


def cloud(n, field_width=0, seed=0):
    values = torch.rand(n, 6 + field_width, generator=torch.Generator().manual_seed(n + seed))
    return values.split([3, 3, field_width], dim=1)


def batch_of(clouds):
    offsets = torch.tensor([0, *accumulate(len(each[0]) for each in clouds)])
    return (*map(torch.cat, zip(*clouds, strict=True)), offsets)


@pytest.mark.parametrize("field_width", [0, 2])
def test_a_mesh_of_any_size_gets_the_same_tokens_alone_and_in_a_batch(field_width):
    encoder, clouds = (
        encoder_of(field_width, 1, n_layouts=2, dropout=0.5),
        [cloud(n, field_width) for n in COUNTS],
    )
    values = torch.arange(len(COUNTS)).float()[:, None]
    encoder(*batch_of(clouds), globals=values)
    # A copy has no patches yet, so it finds them one mesh at a time.
    alone = copy.deepcopy(encoder.eval())
    together = encoder(*batch_of(clouds), globals=values)
    apart = [alone(*batch_of([each]), globals=own[None]) for each, own in zip(clouds, values, strict=True)]
    assert together.shape == (len(COUNTS), 3, 8)
    assert len(together.unique(dim=0)) == len(COUNTS)
    torch.testing.assert_close(together, torch.cat(apart))


@pytest.mark.parametrize("n_points", [0, 1, 300])
def test_a_batch_of_one_mesh_gives_every_weight_a_finite_gradient(n_points):
    encoder = encoder_of(1, 1)
    encoder(*batch_of([cloud(n_points, 1)]), globals=torch.ones(1, 1)).square().sum().backward()
    assert all(each.grad.isfinite().all() for each in encoder.parameters())


def test_a_batch_of_one_mesh_trains_on_what_evaluation_computes():
    encoder, inputs = encoder_of(1), batch_of([cloud(200, 1)])
    torch.testing.assert_close(encoder(*inputs), encoder.eval()(*inputs))


def test_an_encoder_trained_without_normals_ignores_them():
    encoder, (points, normals, fields) = encoder_of(), cloud(200)
    optimizer = torch.optim.AdamW(encoder.parameters())
    encoder(*batch_of([(points, 0 * normals, fields)])).square().sum().backward()
    optimizer.step()
    without, given = encoder.eval()(*batch_of([(points, 0 * normals, fields), (points, normals, fields)]))
    torch.testing.assert_close(without, given)


def test_peaks_are_placed_within_each_meshs_box():
    points = torch.tensor([[0.0, 0, 0], [1, 4, 0], [4, 2, 0], [7, 7, 7]])
    fields = torch.tensor([[0.0], [9], [0], [1]])
    places = peak_places(points, fields, torch.zeros(4, 1), [3, 1])
    assert places.tolist() == [[-1, 2, 0, 0, -1, 0], [0] * 6]


def test_more_layouts_make_the_tokens_depend_less_on_the_choice_of_points():
    points, normals, fields = cloud(2000)
    orders = [torch.randperm(2000, generator=torch.Generator().manual_seed(n)) for n in range(8)]
    inputs = batch_of([(points[order], normals[order], fields) for order in orders])
    one, nine = (encoder_of(n_layouts=n).eval()(*inputs).var(0).mean() for n in (1, 9))
    assert nine < one / 4


def with_mirror_images(axes):
    clouds = [cloud(200)]
    for axis in axes:
        signs = torch.ones(3).index_fill(0, torch.tensor("xyz".index(axis)), -1)
        clouds += [(points * signs, normals * signs, fields) for points, normals, fields in clouds]
    return clouds


def reading_normals(**options):
    encoder = encoder_of(**options)
    torch.nn.init.normal_(encoder.backbone.of_normals.weight)
    return encoder


@pytest.mark.parametrize("axes", ["x", "y", "z", "xz"])
def test_training_mirrors_some_meshes_along_the_named_axes(axes):
    clouds = with_mirror_images(axes)
    all_ways = reading_normals().eval()(*batch_of(clouds)).flatten(1)
    encoder = reading_normals(mirror=axes).eval()
    encoder.backbone.training = True  # but not its batch normalization
    distances, nearest = torch.cdist(encoder(*batch_of(clouds[:1] * 40)).flatten(1), all_ways).min(1)
    assert distances.max() < 1e-2 * torch.pdist(all_ways).min()
    assert set(nearest.tolist()) == set(range(len(clouds)))


def test_evaluation_mirrors_every_second_layout():
    inputs = batch_of(with_mirror_images("y"))
    first, of_two = (reading_normals(n_layouts=n).eval().backbone(*inputs) for n in (1, 2))
    second = 2 * of_two - first
    mirrored = reading_normals(n_layouts=2, mirror="y").eval().backbone(*inputs)
    torch.testing.assert_close(mirrored, (first + second.flip(0)) / 2)


def test_region_dropout_leaves_out_other_regions_of_each_mesh_in_training_alone():
    inputs, seen = batch_of([cloud(200)] * 20), []
    encoder = encoder_of(region_dropout=0.5).eval()
    encoder.backbone.per_region.register_forward_pre_hook(lambda _, given: seen.append(given[0][:, -3:]))
    torch.testing.assert_close(encoder(*inputs), encoder_of().eval()(*inputs))
    encoder.train()(*inputs)
    whole, kept = ([frozenset(map(tuple, own)) for own in each.view(20, -1, 3).tolist()] for each in seen)
    assert {len(centres) for centres in kept} == {len(whole[0]) // 2}
    assert frozenset.union(*kept) == whole[0]


def test_fields_are_not_mirrored():
    with pytest.raises(DataError, match="mirror or fields"):
        encoder_of(3, mirror="x")


def test_a_peak_at_any_one_point_of_a_dense_cloud_is_seen():
    encoder, (points, normals, _) = encoder_of(1).eval(), cloud(5000)
    peaks = [torch.zeros(5000, 1).index_fill(0, torch.tensor(at), 9) for at in range(0, 5000, 250)]
    flat, *peaked = encoder(*batch_of([(points, normals, each) for each in [torch.zeros(5000, 1), *peaks]]))
    assert min((each - flat).abs().max() for each in peaked) > 1e-4


def test_a_missing_value_differs_from_zero_and_its_stand_in_is_not_read():
    encoder, (points, normals, fields) = encoder_of(1).eval(), cloud(100, 1)
    missing = points[:, :1] > 0.5

    def tokens(stand_in, **marks):
        return encoder(*batch_of([(points, normals, fields.masked_fill(missing, stand_in))]), **marks)

    assert tokens(0, missing=missing).equal(tokens(7, missing=missing))
    assert not tokens(0, missing=missing).allclose(tokens(0))


def test_fields_and_globals_may_be_in_any_units():
    clouds, values = [cloud(50, 1, seed) for seed in range(4)], torch.tensor([[0.1], [0.2], [0.5], [0.9]])
    in_pascals = [(points, normals, 500 * fields + 101_325) for points, normals, fields in clouds]
    expected = encoder_of(1, 1)(*batch_of(clouds), globals=values)
    torch.testing.assert_close(
        encoder_of(1, 1)(*batch_of(in_pascals), globals=values * 1e-6), expected, atol=1e-3, rtol=0
    )


def test_standardizer_pools_its_first_batches_without_the_missing_values():
    standardizer, values = Standardizer(2), torch.tensor([[1.0, 5], [2, 0], [3, 7], [6, 0]])
    for rows in values.split([1, 3]):
        standardizer(rows, rows == 0)
    assert (standardizer.mean.tolist(), standardizer.variance.tolist()) == ([3, 6], [3.5, 1])
    for _ in range(300):
        standardizer(values[:0])
    assert standardizer(torch.tensor([[3.0, 6], [1e9, 1e9]]))[0].tolist() == [0, 0]


def test_patches_are_found_once_for_points_that_stay_the_same():
    encoder, first, second = encoder_of(), cloud(40), cloud(41)
    with mock.patch.object(patch_layout, "find_patches", wraps=patch_layout.find_patches) as find:
        for clouds in ([first, first], [second, first], [first, second]):
            encoder(*batch_of(clouds))
    # Each search is of one new mesh, at two scales.
    assert [len(call.args[0]) for call in find.call_args_list] == [1] * 4


@pytest.mark.parametrize("kind", [MeshEncoder, PatchEncoder])
def test_each_mesh_gets_its_own_globals(kind):
    encoder, inputs = kind(field_width=0, global_width=1, **SIZES).eval(), batch_of([cloud(9)] * 3)
    first, second, third = encoder(*inputs, globals=torch.tensor([[0.0], [1], [0]]))
    torch.testing.assert_close(first, third)
    assert not first.allclose(second)


@pytest.mark.parametrize(
    "setting",
    [
        {"width": 24},
        {"width": 0},
        {"n_patches": 15},
        {"n_layouts": 0},
        {"dropout": 1},
        {"region_dropout": 1},
        {"mirror": True},
    ],
)
def test_sizes_that_cannot_be_built_are_refused(setting):
    with pytest.raises(DataError, match=next(iter(setting))):
        PatchEncoder(field_width=0, **SIZES | setting)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_tokens():
    inputs = batch_of([cloud(n, 1) for n in COUNTS])
    on_gpu = encoder_of(1).cuda()(*(each.cuda() for each in inputs))
    torch.testing.assert_close(on_gpu.cpu(), encoder_of(1)(*inputs), atol=1e-2, rtol=0)
