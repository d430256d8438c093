"""A sample as a JSON record whose arrays live in columns.

Strings, integers, finite floats, booleans, null and lists stand for themselves. Everything else is an object
with one key, which says what it is.
"""

import json
import math
import struct
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from operator import countOf
from typing import Any, TypeAlias

import numpy as np
import torch
import xxhash
from PIL import Image
from tensordict import NonTensorData, NonTensorStack, TensorDict

from mmdata.errors import Code, DataError
from mmdata.mesh.domain import DomainMesh
from mmdata.mesh.mesh import Mesh
from mmdata.messages.message import Message
from mmdata.store.format.columns import Column, ColumnHasher, ColumnWriter
from mmdata.store.format.deferred import Deferred
from mmdata.store.format.unmapped import UnmappedColumn

# Shorter lists are as small in the record as their place in a column would be.
_MIN_COLUMN_LIST = 8
_PLAIN_TYPES = frozenset({str, int, bool, type(None)})
# For a list of one type, the dtypes to try in turn, each with its code in `struct`.
_LIST_DTYPES: dict[type, dict[torch.dtype, str]] = {
    int: {torch.int32: "i", torch.int64: "q"},
    bool: {torch.bool: "?"},
    float: {torch.float64: "d"},
}

_STORABLE = "JSON values, tuples, bytes, arrays, tensors, TensorDicts, PIL images, meshes and messages"

Restore: TypeAlias = Callable[[str, Any, "Decoder"], Any]


def encode(value: Any, columns: ColumnWriter, key: str) -> Any:
    """Return the value's record, and add its arrays to `columns`. `key` names the value in errors."""
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, list):
        return _encode_list(value, columns, key)
    if isinstance(value, Deferred):
        if value.kind == "mesh_folder":
            columns.references.add((value.parts[0], value.parts[1]))
        return {value.kind: [encode(part, columns, key) for part in value.parts]}
    if isinstance(value, np.ndarray | np.generic):
        return _encode_numpy(value, columns, key)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, str | int | float) and not isinstance(value, Enum):
        return value
    if type(value) is tuple:
        return {"tuple": _encode_list(list(value), columns, key)}
    if isinstance(value, bytes):
        return {"bytes": columns.add_bytes(value)}
    if isinstance(value, torch.Tensor):
        if value.is_nested or value.layout != torch.strided or value.is_quantized or value.is_meta:
            raise _unstorable(key, "a tensor that is not dense")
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
        members = {name: getattr(value, name) for name in ("interior", "boundaries", "global_data")}
        return {"domain": encode(members, columns, key)}
    if type(value) is Message:
        return {"message": encode(vars(value), columns, key)}
    if isinstance(value, Image.Image):
        return {"image": encode(_image_parts(value), columns, key)}
    if isinstance(value, Mapping):
        items = [(name, item, f"{key}[{name!r}]") for name, item in value.items()]
        return {"dict": [[encode(name, columns, at), encode(item, columns, at)] for name, item, at in items]}
    raise _unstorable(key, f"a {type(value).__name__}")


def digest(value: Any, key: str = "value") -> bytes:
    """Hash all that a store would keep of the value."""
    return xxhash.xxh3_128_digest(json.dumps(encode(value, ColumnHasher(), key)).encode())


def _unstorable(key: str, what: str) -> DataError:
    reason = f"{key} is {what}, which cannot be stored. A store holds {_STORABLE}"
    return DataError(reason, code=Code.NOT_STORABLE)


def _encode_list(items: list[Any], columns: ColumnWriter, key: str) -> Any:
    if len(items) >= _MIN_COLUMN_LIST and countOf(map(type, items), kind := type(items[0])) == len(items):
        for dtype, code in _LIST_DTYPES.get(kind, {}).items():
            with suppress(struct.error):
                return {"list": columns.add_bytes(struct.pack(f"={len(items)}{code}", *items), dtype)}
    return [encode(item, columns, f"{key}[{index}]") for index, item in enumerate(items)]


def _encode_numpy(value: np.ndarray | np.generic, columns: ColumnWriter, key: str) -> Any:
    if value.dtype.kind not in "biufcmMSU" or isinstance(value, np.ma.MaskedArray):
        raise _unstorable(key, f"a {type(value).__name__} of dtype {value.dtype}")
    array = np.asarray(value)
    parts = [columns.add_bytes(array.tobytes()), array.dtype.str, list(array.shape)]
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


@dataclass
class Decoder:
    """Turns records back into values.

    Attributes:
        restore: Makes the value of a `Deferred` from its kind, its undecoded parts and this decoder.
        map_again: Gives the same columns over memory maps of their own.
        copies: False for tensors that are views of the columns.
    """

    columns: Mapping[str, Column | UnmappedColumn]
    restore: Restore
    map_again: Callable[[], Mapping[str, Column]]
    copies: bool = True

    def viewing(self) -> "Decoder":
        """Return a decoder whose tensors are free views, which must be neither edited nor handed out."""
        return Decoder(self.columns, self.restore, self.map_again, copies=False)

    def remapped(self) -> "Decoder":
        """Return a decoder whose tensors are read only where they are used, and are safe to edit."""
        return Decoder(self.map_again(), self.restore, self.map_again, copies=False)

    def __call__(self, node: Any) -> Any:
        if type(node) is list:
            return [self(item) for item in node]
        if type(node) is not dict:
            return node
        ((kind, content),) = node.items()
        if kind == "tensor":
            (column, position), shape = content
            if self.copies:
                return self.columns[column].tensor(position, shape)
            return self.columns[column].view(position).view(shape)
        if kind == "dict":
            return {name if type(name) is str else self(name): self(value) for name, value in content}
        if kind == "list":
            return self._array(content).tolist()
        if kind == "tensordict":
            items, batch_size, names = content
            return TensorDict(self(items), batch_size, names=names if any(names) else None)
        if kind == "mesh":
            return self._mesh(content)
        return self._decode_other(kind, content)

    def _array(self, place: list[Any]) -> np.ndarray:
        column, position = place
        return self.columns[column].array(position)

    def _mesh(self, content: Any) -> Mesh:
        # A Mesh checks its fields and makes TensorDicts of its own, so plain dicts will do.
        parts: Any = {
            name: self(part["tensordict"][0]) if name.endswith("_data") else self(part)
            for name, part in content["dict"]
        }
        return Mesh._from_tree(parts)

    def _decode_other(self, kind: str, content: Any) -> Any:
        match kind, content:
            case "domain", members:
                return DomainMesh(**self(members))
            case "non_tensor", [data, batch_size]:
                return NonTensorData(data=self(data), batch_size=batch_size)
            case "non_tensor_stack", [parts, stack_dim]:
                return NonTensorStack(*self(parts), stack_dim=stack_dim)
            case "array" | "scalar", [place, dtype, shape]:
                array = np.frombuffer(self._array(place).tobytes(), dtype).reshape(shape).copy()
                return array if kind == "array" else array[()]
            case "bytes", place:
                return self._array(place).tobytes()
            case "tuple", items:
                return tuple(self(items))
            case "float", text:
                return float(text)
            case "message", attributes:
                return _decode_message(self(attributes))
            case "image", parts:
                return _decode_image(**self(parts))
        return self.restore(kind, content, self)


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
