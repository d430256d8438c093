"""Finding the checkpoint to resume, and making sure that it belongs to this run."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from mmdata.batching.identity import digest
from mmdata.config.config import Config
from mmdata.datasets.sizes import known_sizes
from mmdata.errors import DataError, StoreError
from mmdata.runs.records import write_json
from mmdata.training.batches import RankBatches

_RESUME_FILE = "resume.json"
_NAME = re.compile(r"checkpoint-(\d+)")
# The optimizer's saved state would overrule a new value of these without a word.
_OPTIMIZER_KEYS = ("optim", "learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
_WEIGHT_KEYS = ("revision", "dtype", "quantization_config")
_DIGEST_KEYS = ("tokens_digest", "lengths_digest")
# How a message names a key that is no config key. Older checkpoints have these as keys, so never reword one.
_LABELS = {
    "samples": "the number of samples",
    "tokens_digest": "the digest of five samples' tokens",
    "lengths_digest": "the digest of all samples' lengths",
    "global_batch_size": "the global batch size",
    "data_seed": "the data's seed",
    "mesh_transforms": "the dataset's mesh_transform",
}
_OLD_KEYS = {label: key for key, label in _LABELS.items()}
_INIT_ADVICE = "To start a new run from its weights, name it in init_from, with another output_dir"


def checkpoint_name(step: int) -> str:
    return f"checkpoint-{step}"


def find_checkpoint(arguments: TrainingArguments) -> Path | None:
    """Return the checkpoint to resume, if any. Refuse an output_dir that would mix two runs' checkpoints."""
    folder, wanted = Path(str(arguments.output_dir)), arguments.resume_from_checkpoint
    steps = {int(found[1]): path for path in folder.glob("*") if (found := _NAME.fullmatch(path.name))}
    newest = steps[max(steps)] if steps else None
    if not isinstance(wanted, str):
        checkpoint = newest if wanted else None
    elif not (checkpoint := Path(wanted)).is_dir():
        raise DataError("training.resume_from_checkpoint names no folder", file=checkpoint)
    if newest and (checkpoint is None or checkpoint.resolve() != newest.resolve()):
        raise DataError(
            f"it holds {newest.name} of an earlier run. Set training.resume_from_checkpoint=true to go on "
            "with that, or delete its checkpoints, or choose another training.output_dir",
            file=folder,
        )
    return checkpoint


def run_identity(config: Config, arguments: TrainingArguments, batches: RankBatches) -> dict[str, Any]:
    """Collect the values that must be the same in a resumed run."""
    order = batches.sampler.state_dict()
    sizes = known_sizes(batches.sampler.dataset)
    lengths = digest([sizes["tokens"]]) if sizes else order["grouped_lengths"]
    identity = {
        "samples": order["samples"],
        "tokens_digest": order["probes"],
        "lengths_digest": lengths,
        "global_batch_size": batches.global_size,
        "data_seed": order["seed"],
        "mesh_encoder.learning_rate": config.mesh_encoder and config.mesh_encoder.learning_rate,
        "mesh_encoder.fields": config.mesh_encoder and config.mesh_encoder.fields,
        "mesh_transforms": list(_values_of("mesh_transform", config.dataset)),
        "transform.processor_kwargs": config.transform.get("processor_kwargs"),
        "freeze": sorted(config.freeze),
        "lora": config.lora,
        "training.fsdp": bool(arguments.fsdp) and arguments.fsdp_plugin_args["state_dict_type"],
    }
    keys = (*_OPTIMIZER_KEYS, "train_sampling_strategy", "dataloader_drop_last")
    identity |= {f"training.{key}": getattr(arguments, key) for key in keys}
    identity |= {f"model_kwargs.{key}": config.model_kwargs.get(key) for key in _WEIGHT_KEYS}
    identity["dataset.image_transform"] = list(_values_of("image_transform", config.dataset))
    identity["transform.template_kwargs"] = config.transform.get("template_kwargs") or {}
    identity["transform.keep_tokens"] = sorted(config.transform.get("keep_tokens") or ())
    return dict(json.loads(json.dumps(identity)))


def _values_of(name: str, node: Any) -> Iterator[Any]:
    """Find a key's values at any depth of a section, as in a mix of datasets."""
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield from [child] if key == name and child is not None else _values_of(name, child)


def write_resume_file(folder: Path, identity: Mapping[str, Any], step: int, steps_an_epoch: int) -> None:
    epoch, steps_taken = divmod(step, steps_an_epoch)
    place = {"step": step, "epoch": epoch, "position": steps_taken * identity["global_batch_size"]}
    write_json(folder / _RESUME_FILE, {**place, "run": identity})


def check_resumable(checkpoint: Path, identity: Mapping[str, Any], *, has_fixed_tokens: bool) -> None:
    """Refuse a checkpoint of other data or settings, or without its optimizer. Trainer would accept both."""
    file = checkpoint / _RESUME_FILE
    if not file.exists():
        raise DataError(f"it holds no optimizer state and place in the data. {_INIT_ADVICE}", file=checkpoint)
    try:
        saved = {
            _OLD_KEYS.get(key, key): value for key, value in json.loads(file.read_bytes())["run"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StoreError(f"the checkpoint is damaged: {error!r}", file=file) from error
    is_sharded = bool(saved.get("training.fsdp"))
    for pattern in ("optimizer*" if is_sharded else "optimizer.pt", "scheduler.pt", "trainer_state.json"):
        if not any(checkpoint.glob(pattern)):
            raise StoreError(f"the checkpoint is damaged: {pattern} is missing", file=checkpoint)
    changed = [name for name, value in identity.items() if saved.get(name, value) != value]
    # Only a store or a plan of packs knows the lengths, so one side may lack them.
    changed = [name for name in changed if name not in _DIGEST_KEYS or (saved[name] and identity[name])]
    if not has_fixed_tokens and any(name in _DIGEST_KEYS for name in changed):
        warnings.warn("the samples are drawn at random, so the checkpoint's cannot be compared", stacklevel=2)
        changed = [name for name in changed if name not in _DIGEST_KEYS]
    if changed:
        differences = "; ".join(
            f"{_LABELS.get(name, name)} was {saved[name]} and is now {identity[name]}" for name in changed
        )
        raise DataError(f"the checkpoint is of another run: {differences}. {_INIT_ADVICE}", file=checkpoint)
