"""Making sure that a checkpoint belongs to the run that resumes it."""

import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from transformers import TrainingArguments

from mmdata.batching.identity import digest
from mmdata.config.components import COMPONENT
from mmdata.config.config import Config
from mmdata.config.credentials import without_secrets
from mmdata.config.live import Live, is_unsaved, live_value, recorded
from mmdata.config.value_types import arguments_of
from mmdata.datasets.sft import MessageDataset
from mmdata.datasets.sizes import known_sizes
from mmdata.datasets.wrappers import held_by, walk
from mmdata.errors import DataError, StoreError
from mmdata.evaluation.held_out_sets import HeldOutSets
from mmdata.runs.records import write_json
from mmdata.runs.run_folder import read_run
from mmdata.store.reading.dataset import PreparedDataset
from mmdata.training.data.batches import RankBatches

_RESUME_FILE = "resume.json"
# The optimizer's saved state would silently overrule a new value of these.
_OPTIMIZER_KEYS = ("optim", "learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
_WEIGHT_KEYS = ("revision", "dtype", "quantization_config")
_DIGEST_KEYS = ("tokens_digest", "lengths_digest")
# Only a run with a shuffle window has these, so having them on one side alone is a difference.
_WINDOW_KEYS = ("shuffle_window", "shard_layout")
# These are compared only if both runs have them. Only a store or a plan of packs knows the lengths.
_OPTIONAL_KEYS = (*_DIGEST_KEYS, "best_step")
# How a message names a key that is no config key. Older checkpoints have these as keys, so never reword one.
_LABELS = {
    "samples": "the number of samples",
    "tokens_digest": "the digest of five samples' tokens",
    "lengths_digest": "the digest of all samples' lengths",
    "global_batch_size": "the global batch size",
    "data_seed": "the data's seed",
    "mesh_transforms": "the dataset's mesh_transform",
    "encoder_arguments": "what mesh_encoder is built with",
    "shard_layout": "the digest of which samples share a shard",
    "best_step": "what picks the best step",
    "reference_digest": "the digest of init_from's weights, which are the reference,",
}
_OLD_KEYS = {label: key for key, label in _LABELS.items()}
_INIT_ADVICE = "To start a new run from its weights, name it in init_from, with another output_dir"


def run_identity(
    config: Config, arguments: TrainingArguments, batches: RankBatches, held_out: HeldOutSets | None
) -> dict[str, Any]:
    """Collect the values that must be the same in a resumed run."""
    order = batches.sampler.state_dict()
    sizes = known_sizes(batches.sampler.dataset)
    lengths = digest([sizes["tokens"]]) if sizes else order["grouped_lengths"]
    encoder = config.mesh_encoder
    training_keys = (*_OPTIMIZER_KEYS, "train_sampling_strategy", "dataloader_drop_last")
    has_reference = config.trains_on_pairs and config.init_from is not None
    listed = config.dataset if isinstance(config.dataset, list) else []
    identity = {
        "samples": order["samples"],
        "tokens_digest": order["probes"],
        "lengths_digest": lengths,
        "global_batch_size": batches.global_size,
        "data_seed": order["seed"],
        "mesh_encoder.learning_rate": encoder and encoder.learning_rate,
        "mesh_encoder.fields": encoder and encoder.fields,
        "mesh_transforms": list(_values_of("mesh_transform", config.dataset)),
        "transform.processor_kwargs": config.transform.get("processor_kwargs"),
        "freeze": sorted(config.freeze),
        "lora": config.lora,
        "training.fsdp": bool(arguments.fsdp) and arguments.fsdp_plugin_args["state_dict_type"],
        **{f"training.{key}": getattr(arguments, key) for key in training_keys},
        **{f"model_kwargs.{key}": config.model_kwargs.get(key) for key in _WEIGHT_KEYS},
        "dataset.image_transform": list(_values_of("image_transform", config.dataset)),
        "transform.template_kwargs": config.transform.get("template_kwargs") or {},
        "transform.keep_tokens": sorted(config.transform.get("keep_tokens") or ()),
        "objective": _objective_settings(config),
        "reference_digest": read_run(str(config.init_from)).weights_digest if has_reference else None,
        "best_step": _best_step_settings(config, arguments, held_out),
        "training.optim_args": arguments.optim_args,
        "dataset.weights": list(_values_of("weight", listed)),
        "mesh_encoder.globals": config.mesh_globals,
        "mesh_encoder.projector_learning_rate": encoder and encoder.projector_learning_rate,
        "encoder_arguments": encoder and arguments_of(encoder.component),
        **{key: order[key] for key in _WINDOW_KEYS if key in order},
    }
    return _without_credentials(json.loads(json.dumps(recorded(identity))))


def _without_credentials(identity: dict[str, Any]) -> dict[str, Any]:
    """Remove credentials, so that a checkpoint holds none and may be resumed with others."""
    # Mesh transforms stay as they are, since a mesh's field may be called "token".
    kept = {
        key: value if key == "mesh_transforms" else without_secrets(value) for key, value in identity.items()
    }
    if kept.get("transform.processor_kwargs") == {}:
        kept["transform.processor_kwargs"] = None
    return kept


def _best_step_settings(config: Config, arguments: TrainingArguments, held_out: HeldOutSets | None) -> Any:
    """Collect what must stay the same for the best score so far to be comparable with later ones."""
    if held_out is None or arguments.metric_for_best_model is None:
        return None
    return {
        "score": arguments.metric_for_best_model.removeprefix("eval_"),
        "greater_is_better": arguments.greater_is_better,
        "metrics": config.metrics,
        "max_new_tokens": config.max_new_tokens,
        "digest of the held-out rows": held_out.digest(),
    }


def _objective_settings(config: Config) -> Any:
    """Describe the built objective, so that a default that is spelled out is no change."""
    built = recorded({COMPONENT: Live(config.build_objective())})
    return config.objective_component if is_unsaved(built[COMPONENT]) else built


def _values_of(name: str, node: Any) -> Iterator[Any]:
    """Find a key's values at any depth of a section, as in a mix of datasets."""
    if (dataset := live_value(node)) is not None:
        parts = (
            each for each in walk(dataset, held_by) if isinstance(each, MessageDataset | PreparedDataset)
        )
        steps = (getattr(each, name, None) for each in parts)
        yield from ({COMPONENT: Live(each)} for each in steps if each is not None)
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield from [child] if key == name and child is not None else _values_of(name, child)


def write_resume_file(folder: Path, identity: Mapping[str, Any], step: int, steps_per_epoch: int) -> None:
    epoch, steps_taken = divmod(step, steps_per_epoch)
    place = {"step": step, "epoch": epoch, "position": steps_taken * identity["global_batch_size"]}
    write_json(folder / _RESUME_FILE, {**place, "run": identity})


def check_resumable(checkpoint: Path, identity: Mapping[str, Any], *, has_fixed_tokens: bool) -> None:
    """Refuse a checkpoint of other data or settings, or without its optimizer."""
    file = checkpoint / _RESUME_FILE
    if not file.exists():
        raise DataError(f"it holds no optimizer state and place in the data. {_INIT_ADVICE}", file=checkpoint)
    try:
        written = json.loads(file.read_bytes())["run"]
        saved = _without_credentials({_OLD_KEYS.get(key, key): value for key, value in written.items()})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise StoreError(f"the checkpoint is damaged: {error!r}", file=file) from error
    saved, identity = ({**dict.fromkeys(_WINDOW_KEYS), **each} for each in (saved, identity))
    changed = [name for name, value in identity.items() if saved.get(name, value) != value]
    changed = [name for name in changed if name not in _OPTIONAL_KEYS or (saved[name] and identity[name])]
    if not has_fixed_tokens and any(name in _DIGEST_KEYS for name in changed):
        warnings.warn("the samples are drawn at random, so the checkpoint's cannot be compared", stacklevel=2)
        changed = [name for name in changed if name not in _DIGEST_KEYS]
    if changed:
        differences = "; ".join(
            f"{_LABELS.get(name, name)} was {saved[name]} and is now {identity[name]}" for name in changed
        )
        raise DataError(f"the checkpoint is of another run: {differences}. {_INIT_ADVICE}", file=checkpoint)
