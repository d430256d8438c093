"""The share of a run's time that goes to waiting for data, as its log gives it.

    python benchmarks/data_wait.py [--cpu]

SmolVLM trains with LoRA on distinct photos, fed in each of three ways with the device's default loader. The
first quarter of the steps, in which the workers start, is left out.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch
import transformers
from loading import MODEL, write_photos

from mmdata.config.config import Config
from mmdata.training.recipe import train

FEEDS = {
    "no store": {"store": None},
    "a store's pixels": {"cache_image_features": False},
    "a store's image features": {},
}
KEYS = ("data_wait_share", "trained_tokens_per_second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cpu", action="store_true", help="a short run without a GPU")
    on_cpu = parser.parse_args().cpu
    if not on_cpu and not torch.cuda.is_available():
        print("Skipped: no CUDA device")
        return
    size, n_steps = (1, 4) if on_cpu else (16, 40)
    transformers.PrinterCallback.on_log = lambda *_, **__: None
    lines = [
        f"| on {'the CPU' if on_cpu else torch.cuda.get_device_name()} | waiting | trained tokens/s |",
        "|---|--:|--:|",
    ]
    with tempfile.TemporaryDirectory() as folder:
        training = {"per_device_train_batch_size": size, "max_steps": n_steps, "logging_steps": n_steps // 4}
        config = {
            "model": MODEL,
            "transform": {"processor_kwargs": {"do_image_splitting": False}},
            "dataset": {
                "_component_": "mmdata.vqa_dataset",
                "source": write_photos(Path(folder), size * n_steps),
            },
            "store": f"{folder}/store",
            "mesh_encoder": None,
            "training": training | {"output_dir": f"{folder}/run", "use_cpu": on_cpu, "disable_tqdm": True},
        }
        for name, keys in FEEDS.items():
            entries = [entry for entry in train(Config.from_dict(config | keys)).log if "loss" in entry][1:]
            wait, rate = (statistics.mean(entry[key] for entry in entries) for key in KEYS)
            lines.append(f"| {name} | {wait:.1%} | {rate:,.0f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
