"""A sample as a JSON record whose arrays live in columns.

Strings, integers, finite floats, booleans, null and lists stand for themselves. Everything else is an object
with one key, which says what it is.
"""

import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch
from PIL import Image
from tensordict import NonTensorData, NonTensorStack, TensorDict

from mmdata.errors import DataError
from mmdata.mesh.domain import DomainMesh
from mmdata.mesh.mesh import Mesh
from mmdata.messages.message import Message
from mmdata.store.columns import Column, ColumnWriter, bytes_of, tensor_of

# Shorter lists are as small in the record as their place in a column would be.
_MIN_COLUMN_LIST = 8

_STORABLE = "JSON values, tuples, bytes, arrays, tensors, TensorDicts, PIL images, meshes and messages"


def encode(value: Any, columns: ColumnWriter, key: str) -> Any:
    """`key` is where the value sits in the sample, for errors."""
    if isinstance(value, np.ndarray | np.generic):
        return _encode_numpy(value, columns, key)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or (isinstance(value, str | int | float) and not isinstance(value, Enum)):
        return value
    if isinstance(value, list):
        return _encode_list(value, columns, key)
    if type(value) is tuple:
        return {"tuple": _encode_list(list(value), columns, key)}
    if isinstance(value, bytes):
        return {"bytes": columns.add(tensor_of(value))}
    if isinstance(value, torch.Tensor):
        if value.is_nested or value.layout != torch.strided or value.is_quantized or value.is_meta:
            raise _refusal(key, "a tensor that is not dense")
        return {"tensor": [columns.add(value), list(value.shape)]}
    if isinstance(value, NonTensorData):
        return {"non_tensor": [encode(value.data, columns, key), list(value.batch_size)]}
    if isinstance(value, NonTensorStack):
        return {"non_tensor_stack": [encode(list(value.tensordicts), columns, key), value.stack_dim]}
    if isinstance(value, TensorDict):
        return {
            "tensordict": [encode(dict(value.items()), columns, key), list(value.batch_size), value.names]
        }
    if type(value) is Mesh:
        return {"mesh": encode(dict(value._to_tree().items()), columns, key)}
    if type(value) is DomainMesh:
        return {"domain": encode(value._members(), columns, key)}
    if type(value) is Message:
        return {"message": encode(vars(value), columns, key)}
    if isinstance(value, Image.Image):
        return {"image": encode(_image_parts(value), columns, key)}
    if isinstance(value, Mapping):
        items = [(name, item, f"{key}[{name!r}]") for name, item in value.items()]
        return {"dict": [[encode(name, columns, at), encode(item, columns, at)] for name, item, at in items]}
    raise _refusal(key, f"a {type(value).__name__}")


def _refusal(key: str, what: str) -> DataError:
    return DataError(f"{key} is {what}, which cannot be stored. A store holds {_STORABLE}")


def _encode_list(items: list[Any], columns: ColumnWriter, key: str) -> Any:
    if len(items) >= _MIN_COLUMN_LIST and (dtype := _dtype_of_list(items)):
        return {"list": columns.add(torch.tensor(items, dtype=dtype))}
    return [encode(item, columns, f"{key}[{index}]") for index, item in enumerate(items)]


def _dtype_of_list(items: list[Any]) -> torch.dtype | None:
    types = set(map(type, items))
    if types == {int}:
        largest = max(max(items), -min(items))
        return torch.int32 if largest < 2**31 else torch.int64 if largest < 2**63 else None
    return torch.bool if types == {bool} else torch.float64 if types == {float} else None


def _encode_numpy(value: np.ndarray | np.generic, columns: ColumnWriter, key: str) -> Any:
    if value.dtype.kind not in "biufcmMSU" or isinstance(value, np.ma.MaskedArray):
        raise _refusal(key, f"a {type(value).__name__} of dtype {value.dtype}")
    array = np.asarray(value)
    parts = [columns.add(tensor_of(array.tobytes())), array.dtype.str, list(array.shape)]
    return {"array" if isinstance(value, np.ndarray) else "scalar": parts}


def _image_parts(image: Image.Image) -> dict[str, Any]:
    palette = None if image.palette is None else (image.palette.mode, image.getpalette(image.palette.mode))
    # PIL compares `info` too. It can hold a decoder's own objects, which say nothing about the pixels.
    info = {name: value for name, value in image.info.items() if _is_plain(value)}
    return {
        "mode": image.mode,
        "size": image.size,
        "pixels": image.tobytes(),
        "palette": palette,
        "info": info,
    }


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | bytes | int | float)


def decode(node: Any, columns: Mapping[str, Column]) -> Any:
    if isinstance(node, list):
        return [decode(item, columns) for item in node]
    if not isinstance(node, dict):
        return node
    (item,) = node.items()
    match item:
        case "dict", pairs:
            return {decode(name, columns): decode(value, columns) for name, value in pairs}
        case "list", [column, position]:
            return columns[column][position].tolist()
        case "tensor", [[column, position], shape]:
            return columns[column][position].view(shape).clone()
        case "mesh", parts:
            return Mesh._from_tree(decode(parts, columns))
        case "domain", members:
            return DomainMesh(**decode(members, columns))
        case "tensordict", [items, batch_size, names]:
            return TensorDict(decode(items, columns), batch_size, names=names if any(names) else None)
        case "non_tensor", [data, batch_size]:
            return NonTensorData(data=decode(data, columns), batch_size=batch_size)
        case "non_tensor_stack", [parts, stack_dim]:
            return NonTensorStack(*decode(parts, columns), stack_dim=stack_dim)
        case "array" | "scalar" as kind, [[column, position], dtype, shape]:
            array = np.frombuffer(bytes_of(columns[column][position]), dtype).reshape(shape).copy()
            return array if kind == "array" else array[()]
        case "bytes", [column, position]:
            return bytes(bytes_of(columns[column][position]))
        case "tuple", items:
            return tuple(decode(items, columns))
        case "float", text:
            return float(text)
        case "message", attributes:
            return _decode_message(decode(attributes, columns))
        case "image", parts:
            return _decode_image(**decode(parts, columns))
    raise ValueError(f"unknown kind of value {item[0]!r}")


def _decode_message(attributes: dict[str, Any]) -> Message:
    message = Message.from_dict(attributes)
    vars(message).update(attributes)
    return message


def _decode_image(mode: str, size: Any, pixels: bytes, palette: Any, info: dict[Any, Any]) -> Image.Image:
    image = Image.frombytes(mode, size, pixels)
    if palette is not None:
        image.putpalette(palette[1], palette[0])
    image.info = info
    return image
