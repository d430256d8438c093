import pytest
import torch

import mmdata
from mmdata import Collator, DataError, PackedDataset, prepare
from mmdata.config.components import instantiate
from mmdata.config.packs import pack_as_configured, unpacked
from tests.models.test_model import build
from tests.samples import COLUMN_MAP, assert_same
from tests.training.support import run


def test_packs_give_the_loss_and_gradients_of_their_samples(tiny_vlm, vlm_transform, rows_file):
    samples = mmdata.multimodal_instruct_dataset(
        vlm_transform, source=rows_file, column_map=COLUMN_MAP, train_on_input=True
    )
    packs = PackedDataset(samples, max_seq_len=80)
    assert 1 < len(packs) < len(samples)
    model, results = build(tiny_vlm), []
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for items in (samples, packs):
        loss = model(**Collator(vlm_transform, mesh_fields=["heat"])(list(items)))["loss"]
        results.append([loss, *torch.autograd.grad(loss, trained)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_packing_the_store_gives_the_packs_that_the_section_builds(lm_transform, tmp_path):
    rows = [{"text": "word " * n} for n in range(1, 8)]
    section = {
        "_component_": "mmdata.text_completion_dataset",
        "source": rows,
        "packed": True,
        "max_seq_len": 16,
    }
    stored = prepare(instantiate(unpacked(section), lm_transform), tmp_path / "store")
    assert len(stored) == 7
    packs = pack_as_configured(stored, section, lm_transform)
    assert_same(list(packs), list(instantiate(section, lm_transform)))
    assert pack_as_configured(stored, unpacked(section), lm_transform) is stored
    with pytest.raises(DataError, match="never split"):
        pack_as_configured(stored, section | {"split_across_pack": True}, lm_transform)


@pytest.mark.parametrize("store", [[], ["store=null"]])
def test_recipe_trains_on_packs_with_the_loss_of_the_samples(config_file, store):
    # Every step takes all five samples, or all their packs.
    common = ["training.learning_rate=1e-2", "training.per_device_train_batch_size=5", *store]
    plain = run(config_file, *common).metrics["train_loss"]
    packed = run(config_file, *common, "dataset.packed=true", "transform.max_seq_len=80")
    assert packed.metrics["train_loss"] == pytest.approx(plain, rel=1e-4)
    if not store:
        assert len(mmdata.PreparedDataset(config_file.parent / "store")) == 5
