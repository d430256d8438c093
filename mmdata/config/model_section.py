"""Checks of a config's `model_kwargs`, which are the arguments of transformers' `from_pretrained`."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

from mmdata.config.components import check_keys, is_near_miss
from mmdata.config.value_types import check_value, one_of
from mmdata.errors import DataError

_DTYPES = ("auto", "float32", "bfloat16", "float16")
_USUAL = ("attn_implementation", "dtype", "quantization_config", "revision")
_REFUSED = {
    **dict.fromkeys(("device_map", "tp_plan"), "training puts the model on its device"),
    **dict.fromkeys(("config", "state_dict", "output_loading_info"), "mmdata sets it"),
    "trust_remote_code": "only the models that come with transformers are trained",
    "torch_dtype": "it is called dtype",
}


def check_model_kwargs(settings: Mapping[str, Any]) -> None:
    for key in settings.keys() & _REFUSED.keys():
        raise DataError(f"model_kwargs.{key} is not supported: {_REFUSED[key]}")
    # The model's own settings are keys too, so only a near miss is known to be wrong.
    check_keys([key for key in settings if is_near_miss(key, _USUAL, 0.9)], _USUAL, "model_kwargs")
    if "dtype" in settings:
        check_value(settings["dtype"], Annotated[str, one_of(_DTYPES)], "model_kwargs.dtype")


def check_quantization(quantization: Any) -> None:
    if quantization is None:
        return
    from transformers import BitsAndBytesConfig

    where = "model_kwargs.quantization_config"
    check_value(quantization, dict[str, Any], where)
    # BitsAndBytesConfig passes over a key that it does not know.
    check_keys(
        quantization,
        [key for key in inspect.signature(BitsAndBytesConfig).parameters if key != "kwargs"],
        where,
    )
    kind = quantization.get("bnb_4bit_quant_type", "fp4")
    check_value(kind, Annotated[str, one_of(("nf4", "fp4"))], f"{where}.bnb_4bit_quant_type")
    if not (quantization.get("load_in_4bit") or quantization.get("load_in_8bit")):
        raise DataError(f"{where} needs load_in_4bit: true or load_in_8bit: true")
