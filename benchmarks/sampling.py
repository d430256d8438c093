"""Time `SampleFarthestPoints` beside fpsample, and `SamplePoints` beside trimesh, on one thread.

    pip install fpsample
    OMP_NUM_THREADS=1 python benchmarks/sampling.py

Times are the least CPU time of several turns.

Farthest points: fpsample's bucket k-d line runs at the fastest of several heights `h`. Our first ids must
equal the plain algorithm's: 50 of 1M points, 500 of 100,000, and all of 8,192. fpsample may not start from
the point that it is given, so it must only cover the cloud within the factor of 2 that any start allows.

Draws: an epoch draws 8,192 points from each of several meshes, which together exceed the CPU's cache, from
files in the page cache. trimesh has each mesh in memory with its areas cached, and gives no normals. All our
ways must give equal clouds, with the same mean as trimesh's within the sampling error.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fpsample
import numpy as np
import torch
import trimesh
from mesh_files import best_times, make_surface

from mmdata import Mesh, PreparedDataset, multimodal_instruct_dataset, prepare
from mmdata.transforms import SampleFarthestPoints, SamplePoints

# The numbers of points and of picks, and the heights of fpsample's tree to try.
FARTHEST = [(1_000_000, 8192, (8, 9, 10)), (100_000, 4096, (6, 7, 8)), (8192, 512, (3, 4, 5, 6))]
N_DRAWN = 8192


def clouds(n_points: int, everything: bool) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(n_points, 3))
    yield "sphere", normal / np.linalg.norm(normal, axis=1, keepdims=True)
    yield "cube", rng.random((n_points, 3))
    if everything:
        yield "graded", normal * np.exp(3 * rng.normal(size=(n_points, 1)))
        yield "lattice, with duplicates", rng.integers(round(n_points ** (1 / 3)), size=(n_points, 3))
        yield "line", normal[:, :1] * [1, 2, 3]
        yield "square, 2D", rng.random((n_points, 2))
        yield "cube, 6D", rng.random((n_points, 6))


def check_farthest(points: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> None:
    nearest, axes = np.full(len(points), np.inf), points.T.astype(np.float64, order="C")
    for step in range(min(len(ours) - 1, 50_000_000 // len(points))):
        nearest = np.minimum(nearest, sum((axis - axis[ours[step]]) ** 2 for axis in axes))
        assert nearest.argmax() == ours[step + 1]
    # The last pick's distance from the others is the radius at which they cover the cloud.
    our_radius, their_radius = (
        np.linalg.norm(points[ids[:-1]] - points[ids[-1]], axis=1).min() for ids in (ours, theirs)
    )
    assert our_radius <= 2 * their_radius <= 4 * our_radius


def time_farthest(everything: bool, seconds: float) -> None:
    print("| farthest points | cloud | mmdata, ms | fpsample, ms | its `h` | speed-up |")
    print("|---|---|--:|--:|--:|--:|")
    for n_points, n, heights in FARTHEST:
        for name, values in clouds(n_points, everything):
            points = values.astype(np.float32)
            run = partial(
                SampleFarthestPoints(n, seed=0), Mesh(points, point_data={"id": np.arange(n_points)})
            )
            ids = run().point_data["id"].numpy()
            peers = [partial(fpsample.bucket_fps_kdline_sampling, points, n, h, int(ids[0])) for h in heights]
            (ours, *theirs), (_, *picks) = best_times([run, *peers], seconds)
            best = int(np.argmin(theirs))
            check_farthest(points, ids, picks[best])
            figures = (
                f"{ours * 1e3:.3g} | {theirs[best] * 1e3:,.4g} | {heights[best]} | {theirs[best] / ours:.1f}"
            )
            print(f"| {n:,} of {n_points:,} | {name} | {figures} |", flush=True)


def one_token(sample: dict[str, Any]) -> dict[str, Any]:
    return {"tokens": [0], "mask": [False]}


def dataset_of(meshes: list[Any]) -> Any:
    rows = [{"input": "What is this?", "output": "A sheet.", "mesh": mesh} for mesh in meshes]
    return multimodal_instruct_dataset(one_token, source=rows, mesh_transform=SamplePoints(N_DRAWN))


def epoch_of(dataset: Any) -> list[Mesh]:
    dataset = PreparedDataset(dataset) if isinstance(dataset, Path) else dataset
    dataset.set_epoch(1)
    return [dataset[row]["meshes"][0] for row in range(len(dataset))]


def time_draws(n_cells: int, n_meshes: int, seconds: float, folder: Path) -> None:
    sheet = make_surface(n_cells)
    peers = [
        trimesh.Trimesh(sheet.vertices * [1, 1, 1 + i], np.roll(sheet.faces, i, 0), process=False)
        for i in range(n_meshes)
    ]
    meshes = [Mesh(np.array(peer.vertices, np.float32), np.array(peer.faces)) for peer in peers]
    plain, cached = ([str(folder / f"{kind}{i}") for i in range(n_meshes)] for kind in ("plain", "cached"))
    for mesh, plain_path, cached_path in zip(meshes, plain, cached, strict=True):
        mesh.save(plain_path)
        (copy := mesh.replace()).cache_sizes()
        copy.save(cached_path)
    stored = prepare(dataset_of(meshes), folder / "store")
    loaded = [Mesh.load(path) for path in cached]
    ways = {
        "a prepared store": stored,
        "a prepared store, opened anew for each epoch": folder / "store",
        "saved after `cache_sizes()`, and loaded once": dataset_of(loaded),
        "saved after `cache_sizes()`, and loaded for each draw": dataset_of(cached),
        "saved without, and loaded for each draw": dataset_of(plain),
        "memory, with nothing cached": dataset_of(meshes),
    }
    runs = [partial(epoch_of, way) for way in ways.values()]
    runs.append(lambda: [trimesh.sample.sample_surface(peer, N_DRAWN, seed=0)[0] for peer in peers])
    for run in runs:  # trimesh caches its areas, and our kernels are loaded.
        run()
    (*times, peer_time), (*epochs, peer_epoch) = best_times(runs, seconds)
    assert all(epoch == epochs[0] for epoch in epochs)
    for cloud, theirs in zip(epochs[0], peer_epoch, strict=True):
        assert (abs(cloud.points.numpy().mean(0) - theirs.mean(0)) < 7 * theirs.std(0) / N_DRAWN**0.5).all()
    for name, ours in zip(ways, times, strict=True):
        figures = f"{ours / n_meshes * 1e3:.1f} | {peer_time / n_meshes * 1e3:.0f} | {peer_time / ours:.0f}"
        print(f"| {len(sheet.faces):,} | {name} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["farthest", "draws"])
    parser.add_argument("--all-clouds", action="store_true", help="add degenerate clouds, 2D and 6D")
    parser.add_argument("--cells", type=int, nargs="+", default=[1_000_000, 4_000_000])
    parser.add_argument("--meshes", type=int, default=6, help="how many an epoch has")
    parser.add_argument("--seconds", type=float, default=4, help="how long to repeat each case")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.only != "draws":
        time_farthest(options.all_clouds, options.seconds)
    if options.only != "farthest":
        print("\n| triangles | drawn from | mmdata, ms | trimesh, ms | speed-up |\n|--:|---|--:|--:|--:|")
        for n_cells in options.cells:
            with tempfile.TemporaryDirectory() as folder:
                time_draws(n_cells, options.meshes, 2 * options.seconds, Path(folder))


if __name__ == "__main__":
    main()
