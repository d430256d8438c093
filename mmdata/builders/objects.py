"""Datasets whose rows name a 3D object by its id."""

import os
from pathlib import Path
from typing import Any

from mmdata.builders.hub_defaults import within
from mmdata.builders.sft import SamplesOrPacks, sft_dataset
from mmdata.transforms.messages.columns import ColumnMap, Folder, checked_column_map
from mmdata.transforms.messages.conversations import ShareGPTToMessages
from mmdata.transforms.messages.presets import Cap3DToMessages
from mmdata.transforms.protocols import ModelTransform

_POINTLLM_FILE = "PointLLM_brief_description_660K_filtered.json"
_CAP3D_FILE = "Cap3D_automated_Objaverse_full.csv"
_CAP3D_MESH_FILES = ("{id}.ply", "{id}.glb", "{id}.obj", "{id}.npy", "{id}_8192.npy")
_FORMATS_WITH_NAMES = ("json", "jsonl", "ndjson", "parquet", "arrow")


def pointllm_dataset(
    model_transform: ModelTransform,
    *,
    source: Any = "RunsenXu/PointLLM",
    data_files: Any = _POINTLLM_FILE,
    mesh_dir: Folder = None,
    mesh_file: str = "{id}_8192.npy",
    column_map: ColumnMap = None,
    new_system_prompt: str | None = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    **options: Any,
) -> SamplesOrPacks:
    """Rows of an "object_id" and "conversations" with a "<point>" tag, over clouds of xyz and rgb.

    You download the clouds into `mesh_dir`, where each is called `mesh_file`. For the other arguments, see
    `multimodal_chat_dataset`.
    """
    columns = {"mesh": "object_id", **checked_column_map(column_map)}
    to_messages = ShareGPTToMessages(
        train_on_input,
        columns,
        new_system_prompt,
        masking_strategy=masking_strategy,
        mesh_dir=mesh_dir,
        mesh_files=[mesh_file],
    )
    options |= within(source, "data_files", data_files, default=_POINTLLM_FILE)
    return sft_dataset(
        source=source, message_transform=to_messages, model_transform=model_transform, **options
    )


def cap3d_dataset(
    model_transform: ModelTransform,
    *,
    source: Any = "tiange/Cap3D",
    data_files: Any = _CAP3D_FILE,
    mesh_dir: Folder = None,
    mesh_file: str | None = None,
    prompt: str = "Describe this 3D object.",
    column_map: ColumnMap = None,
    new_system_prompt: str | None = None,
    train_on_input: bool | None = None,
    masking_strategy: str | None = None,
    **options: Any,
) -> SamplesOrPacks:
    """A CSV of an "id" and a "caption" with no header. Each caption answers `prompt` about its object.

    You download the objects into `mesh_dir`. Each is called `mesh_file`, such as "{id}.stl", or else is the
    first that exists of "{id}.ply", ".glb", ".obj", ".npy" and "_8192.npy". For a CSV that has a header, pass
    `column_names=None`. For the other arguments, see `multimodal_instruct_dataset`.
    """
    to_messages = Cap3DToMessages(
        prompt=prompt,
        mesh_files=_CAP3D_MESH_FILES if mesh_file is None else [mesh_file],
        column_map=column_map,
        new_system_prompt=new_system_prompt,
        train_on_input=train_on_input,
        masking_strategy=masking_strategy,
        mesh_dir=mesh_dir,
    )
    options |= within(source, "data_files", data_files, default=_CAP3D_FILE)
    if (
        isinstance(source, str | os.PathLike)
        and Path(source).name.rpartition(".")[2].lower() not in _FORMATS_WITH_NAMES
    ):
        options.setdefault("column_names", ["id", "caption"])
    return sft_dataset(
        source=source, message_transform=to_messages, model_transform=model_transform, **options
    )
