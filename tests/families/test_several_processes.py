import json

import pytest

from tests.families.vision_families import FAMILIES, save, write_config
from tests.training.support import logged, run
from tests.training.test_several_processes import FSDP, MIXED, WHOLE, torchrun

pytestmark = pytest.mark.filterwarnings("ignore:the model's chat template writes no end", "ignore:.*held-out")
# An epoch: each rank has steps with and without each medium, and the second has a step with no sample.
EPOCH = (*MIXED, "training.max_steps=3", "training.save_strategy=no")
SCORED = "eval_dataset=${dataset}"


@pytest.mark.slow
def test_ddp_and_fsdp_repeat_one_process_in_every_family(rows_file, tmp_path, subtests):
    configs = {family: write_config(save(family, tmp_path / family), rows_file) for family in FAMILIES}
    ways = {"ddp": WHOLE, "fsdp": (*WHOLE, FSDP), "fsdp-lora": (SCORED, FSDP)}
    plan = {
        f"{family}-{way}": [
            str(config),
            *EPOCH,
            *own,
            f"training.output_dir={tmp_path / 'runs' / family / way}",
        ]
        for family, config in configs.items()
        for way, own in ways.items()
    }
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    torchrun("-m", "tests.training.two_ranks", tmp_path / "plan.json")
    first, second = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2))
    for family, config in configs.items():
        one_rank = (*EPOCH, "training.per_device_train_batch_size=2")
        whole, lora = run(config, *one_rank, *WHOLE), run(config, *one_rank, SCORED)
        for way in ways:
            with subtests.test(name := f"{family}-{way}"):
                report, expected = first[name], lora if "lora" in way else whole
                assert report["media"] != second[name]["media"]
                assert report["is_sharded"] == ("fsdp" in way)
                for key in ("loss", "grad_norm"):
                    assert logged(report["log"], key) == pytest.approx(logged(expected.log, key), rel=2e-3)
                assert report["metrics"] == pytest.approx(expected.metrics, rel=2e-3)
