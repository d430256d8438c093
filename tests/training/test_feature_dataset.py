from pathlib import Path

import pytest
import torch

from mmdata import prepare
from mmdata.store.format.features import FeaturePart
from mmdata.training.data.feature_dataset import FeatureDataset
from tests.samples import assert_same


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")
def test_features_share_the_stores_bound_on_memory_maps(tmp_path, monkeypatch):
    # The store's shard takes one map, and each part two.
    monkeypatch.setattr("mmdata.store.reading.mapped_shards._MAX_MAPS", 4)
    stored = prepare([{"row": row} for row in range(5)], tmp_path / "store")
    features = [{"features": torch.full((2, 3), row, dtype=torch.bfloat16)} for row in range(5)]
    parts = [FeaturePart(tmp_path / "parts" / str(row), range(row, row + 1)) for row in range(5)]
    for part, each in zip(parts, features, strict=True):
        part.save([each])
    dataset = FeatureDataset(stored, parts, (), dict)

    def mapped_parts():
        files = Path("/proc/self/maps").read_text().split(f"{tmp_path}/parts/")[1:]
        return {int(file[0]) for file in files}

    for row in [*range(5)] * 2:
        assert_same(dataset[row], {"row": row, **features[row]})
    assert mapped_parts() == {3, 4}

    # One that is read often gets its maps back.
    for _ in range(100):
        assert_same(dataset[1], {"row": 1, **features[1]})
    assert 1 in mapped_parts()
