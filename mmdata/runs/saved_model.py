"""The model and the model transform of a run, ready to answer."""

import os
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoProcessor

from mmdata.batching.mesh_inputs import MeshInputs
from mmdata.config.components import COMPONENT, instantiate
from mmdata.config.encoder_section import MeshEncoderConfig
from mmdata.config.requirements import mesh_inputs_of
from mmdata.errors import DataError, StoreError, located
from mmdata.families.architectures import HUB_KEYS, read_model_config
from mmdata.local_paths import refuse_url
from mmdata.memmap.metadata import read_metadata
from mmdata.models.encoders.building import EncoderSizes, build_encoder
from mmdata.models.loading import has_bf16, load_pretrained
from mmdata.models.merging import as_float32
from mmdata.models.model import MeshLanguageModel
from mmdata.runs import trust
from mmdata.runs.run_folder import SavedRun
from mmdata.runs.weights import ADAPTER_CONFIG_FILE, check_base, load_adapter, load_encoder
from mmdata.transforms.tokens.huggingface import HuggingFaceTransform
from mmdata.transforms.tokens.processors import apply_call_settings


def load_transform(run: SavedRun, *, trust_code: bool) -> Any:
    section = run.preprocessing.transform
    if not trust_code:
        trust.refuse_code(section, (), run.folder)
    if COMPONENT in section:
        return instantiate(section)
    arguments = instantiate(section)
    try:
        processor = AutoProcessor.from_pretrained(run.folder, trust_remote_code=False)
        apply_call_settings(processor, run.config.transform.get("processor_kwargs") or {})
        return HuggingFaceTransform(processor, **arguments)
    except Exception as error:  # The tokenizers library raises bare ones.
        raise StoreError(f"the run's tokenizer or processor is damaged: {error}", file=run.folder) from error


def load_model(
    run: SavedRun,
    transform: Any,
    *,
    base_model: str | os.PathLike[str] | None,
    device: str | torch.device | None,
    trust_code: bool,
    in_float32: bool = False,
) -> MeshLanguageModel:
    """Load the run's model for inference: by default in bfloat16 on a GPU that has it, else in float32.

    `in_float32` gives the same values in plain float32 layers, even if the run rounds or quantizes them.
    """
    section, field_width = _encoder_section(run, trust_code), run.weights_info.field_width
    device = checked_device(device)
    adapter = _adapter_config(run, trust_code) if run.weights_info.language_model == "adapter" else None
    language_model = _load_base(run, base_model, device, trust_code)
    if in_float32:
        language_model = as_float32(language_model)
    if adapter is not None:
        try:
            language_model = get_peft_model(language_model, adapter)
        except (ValueError, TypeError) as error:
            raise StoreError(f"the adapter does not fit the model: {error}", file=run.folder) from error
        load_adapter(language_model, run.folder)
    sizes, encoder = EncoderSizes(0, 0, 0, 0), None
    if section is not None and field_width is not None:
        sizes = EncoderSizes.of(field_width, run.weights_info.global_width, transform, language_model)
        with located(file=run.folder):
            encoder = build_encoder(section, sizes)
    load_encoder(encoder, run.folder)
    model = MeshLanguageModel(language_model, encoder)
    model.encoder_sizes = sizes
    return model.requires_grad_(False).to(device).eval()


def saved_mesh_inputs(run: SavedRun, *, trust_code: bool) -> MeshInputs:
    """Return what the run's mesh encoder reads."""
    if _encoder_section(run, trust_code) is None:
        return MeshInputs(run.config.mesh_fields, run.config.mesh_globals)
    with located(file=run.folder):
        return mesh_inputs_of(run.config)


def _encoder_section(run: SavedRun, trust_code: bool) -> MeshEncoderConfig | None:
    """Return the saved encoder's section, if any. Using it imports code, which must be trusted."""
    if (section := run.config.mesh_encoder) is None or run.weights_info.field_width is None:
        return None
    if not trust_code:
        trust.refuse_code(section.component, trust.ENCODERS, run.folder)
    return section


def checked_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise DataError(f"cannot use the device {str(device)!r}: {str(error).splitlines()[0]}") from None


def _adapter_config(run: SavedRun, trust_code: bool) -> LoraConfig:
    file = run.folder / ADAPTER_CONFIG_FILE
    settings = read_metadata(file)
    if settings.get("peft_type") != "LORA":
        raise StoreError("is damaged: it describes no LoRA adapter", file=file)
    if not trust_code:
        trust.refuse_code_in_adapter(settings, run.folder)
    try:
        config = LoraConfig.from_pretrained(str(run.folder))
    except (ValueError, TypeError) as error:
        raise StoreError(f"is damaged: {error}", file=file) from error
    config.base_model_name_or_path = None  # peft would warn of a base that has moved.
    return config


def _load_base(
    run: SavedRun, given: str | os.PathLike[str] | None, device: torch.device, trust_code: bool
) -> Any:
    refuse_url(given or "", "the base model")
    if run.own_model and given is not None:
        raise DataError("the run holds its whole model, so it takes no base model", file=run.folder)
    name = os.fspath(run.own_model or given or str(run.base_model))
    if os.path.isabs(name) and not os.path.isdir(name):  # noqa: PTH112, PTH117 (a Hub name is no path)
        advice = "say where it is with --base-model, or base_model= to load_run"
        raise DataError(f"there is no base model at {name!r}: {advice}", file=run.folder)
    # Leave out what belongs to the machine that trained, or to another copy of the base model.
    settings = {
        key: value
        for key, value in run.config.model_kwargs.items()
        if key != "cache_dir"
        and not (key in HUB_KEYS and (given is not None or run.own_model))
        and not (key == "attn_implementation" and "flash" in str(value) and device.type != "cuda")
    }
    if not trust_code:
        config = read_model_config(name, settings)
        trust.refuse_code_in_model_kwargs(settings, config, run.folder)
        if given is None:
            trust.refuse_code_in_model(name, config, run.folder)
    dtype = torch.bfloat16 if has_bf16(device) else torch.float32
    model = load_pretrained(name, dtype, settings, device=device, is_saved_run=run.own_model is not None)
    if run.weights_info.language_model != "whole":
        check_base(model, run.folder)
    return model
