"""Refusing the code that a run folder names unless the user trusts it, since it may come from anyone."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from transformers.utils import find_adapter_config_file  # type: ignore[attr-defined]

import mmdata
from mmdata import transforms
from mmdata.config.components import COMPONENT, nested_sections
from mmdata.config.live import is_unsaved, unsaved_error
from mmdata.errors import DataError

# Whole names, since a prefix would let through whatever mmdata's modules import, and functions that write.
MESH_TRANSFORMS = frozenset(f"mmdata.transforms.{name}" for name in dir(transforms))
ENCODERS = frozenset({"mmdata.MeshEncoder", "mmdata.PatchEncoder"})
DATASETS = MESH_TRANSFORMS | {
    f"mmdata.{name}" for name in dir(mmdata) if name.endswith(("_dataset", "Dataset", "ToMessages"))
}
METRICS = frozenset({"mmdata.NumericAccuracy", "mmdata.RougeL", "mmdata.vqa_accuracy"})
_PLAIN_MODEL_KWARGS = {
    *("attn_implementation", "experts_implementation", "dtype", "quantization_config"),
    *("revision", "subfolder", "variant", "use_safetensors", "local_files_only", "low_cpu_mem_usage"),
}


def typed_names(overrides: Iterable[str]) -> set[str]:
    """Return the dotted names in these overrides' values. They are trusted, since the user typed them."""
    return {name for each in overrides for name in re.findall(r"[\w.]+", each.partition("=")[2])}


def refuse_code(node: Any, allowed: Collection[str], folder: Path) -> None:
    """Refuse a config section that names a component other than the `allowed` ones."""
    for _, section in nested_sections(node, ""):
        if COMPONENT in section and (name := str(section[COMPONENT])) not in allowed:
            raise unsaved_error(name) if is_unsaved(name) else _untrusted(name, folder)


def refuse_code_in_metrics(metrics: Any, allowed: Collection[str], folder: Path) -> None:
    """Like `refuse_code`, for a list in which a bare dotted name is a component too."""
    items = metrics if isinstance(metrics, list) else [metrics]
    try:
        refuse_code([{COMPONENT: item} if isinstance(item, str) else item for item in items], allowed, folder)
    except DataError as error:
        error.reason += ". To evaluate without the run's metrics, pass 'metrics=[]'"
        raise


def refuse_code_in_adapter(settings: Mapping[str, Any], folder: Path) -> None:
    if settings.get("megatron_config"):
        raise _untrusted(settings.get("megatron_core"), folder)


def refuse_code_in_model(name: str, model_config: Any, folder: Path) -> None:
    """Refuse a model whose config names a kernel, or with an adapter beside it: transformers loads both."""
    if find_adapter_config_file(name):
        raise DataError(f"the base model {name!r} is itself an adapter", file=folder)
    parts = [model_config, *(getattr(model_config, key) for key in model_config.sub_configs)]
    for key, value in (item for part in parts if part is not None for item in vars(part).items()):
        if "_implementation" in key and "/" in str(value):
            raise _untrusted(value, folder)


def refuse_code_in_model_kwargs(settings: Mapping[str, Any], model_config: Any, folder: Path) -> None:
    """Allow only the arguments that load no code, and new values for the config's own settings."""
    own = {key for key in model_config.to_dict() if not key.startswith("_")}
    own -= {"auto_map", "transformers_weights"}
    for key, value in settings.items():
        text = f"{key}={value}"
        if key not in own | _PLAIN_MODEL_KWARGS or ("_implementation" in text and "/" in text):
            raise _untrusted(f"model_kwargs.{text}", folder)


def _untrusted(name: object, folder: Path) -> DataError:
    return DataError(
        f"the run names the code {name!r}, which is not loaded unasked. If you trust the run's author, "
        "pass --trust-code, or trust_code=True to load_run",
        file=folder,
    )
