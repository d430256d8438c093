"""Scans, which their libraries measure and then read in a child process."""

from dataclasses import replace
from typing import Any

import numpy as np

from mmdata.extras import require_extra
from mmdata.io.compression import check_compression_ratio
from mmdata.io.meshes.parsing.clouds import cloud_from_columns
from mmdata.io.meshes.parsing.dtypes import widen_unsigned
from mmdata.io.meshes.parsing.geometry import Geometry
from mmdata.io.meshes.parsing.isolation import run_isolated
from mmdata.io.meshes.source import Source
from mmdata.mesh.splitting.ragged import Array, Fields

_GROWTH = 32


def read_las(source: Source) -> Geometry:
    require_extra("scans", "laspy", "lazrs")
    scan = _run(source, "mmdata.io.meshes.scans.las_child")
    return _valid_points(scan["points"], scan["fields"], source)


def read_pcd(source: Source) -> Geometry:
    require_extra("scans", "pypcd4")
    scan = _run(source, "mmdata.io.meshes.scans.pcd_child")
    cloud = cloud_from_columns(scan["columns"], source)
    return replace(_valid_points(cloud.points, cloud.point_data, source), global_data=scan["global_data"])


def read_e57(source: Source) -> Geometry:
    require_extra("scans", "pye57")
    scan = _run(source, "mmdata.io.meshes.scans.e57_child")
    source.warn(*scan["losses"])
    return _valid_points(scan["points"], scan["fields"], source)


def _run(source: Source, module: str) -> Any:
    with source.on_disk(alone=True) as path:
        size = path.stat().st_size
        check_compression_ratio(n_bytes := run_isolated(f"{module}:measure", path, size, _GROWTH), size)
        return run_isolated(f"{module}:read", path, max(size, n_bytes), _GROWTH)


def _valid_points(points: Array, fields: Fields, source: Source) -> Geometry:
    # A scanner that keeps its grid writes NaN where a ray hit nothing.
    if n_invalid := np.count_nonzero(invalid := ~np.isfinite(points).all(axis=1)):
        source.warn(f"left out {n_invalid} points that are marked as invalid")
        points, fields = points[~invalid], {name: values[~invalid] for name, values in fields.items()}
    return Geometry(points, point_data={name: widen_unsigned(values) for name, values in fields.items()})
