"""VTU, VTP and VTM files, through VTK's writers."""

import glob
import html
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorDataBase

from mmdata.atomic import flush
from mmdata.io.meshes.source import Warn
from mmdata.mesh.any_mesh import SameMesh, rewrite_fields
from mmdata.mesh.domain import AnyMesh, DomainMesh
from mmdata.mesh.interop.pyvista_meshes import to_pyvista
from mmdata.mesh.mesh import Mesh, tensors_of
from mmdata.mesh.tensors.named_fields import Field

_TOKEN_BYTES = 6


def encode_vtu(mesh: Mesh, warn: Warn) -> bytes:
    return _encode(_to_dataset(mesh, warn).cast_to_unstructured_grid())


def encode_vtp(mesh: Mesh, warn: Warn) -> bytes:
    return _encode(_to_dataset(mesh, warn))


def write_vtm(mesh: AnyMesh, file: Path, warn: Warn) -> None:
    """Put the blocks into a folder of a new name, so that one rename replaces the old file with the new."""
    dataset = _to_dataset(mesh, warn)
    import pyvista
    from vtkmodules.vtkIOXML import vtkXMLMultiBlockDataWriter

    blocks = dataset if isinstance(mesh, DomainMesh) else pyvista.MultiBlock({"mesh": dataset})
    file.parent.mkdir(parents=True, exist_ok=True)
    replaced = _folders_of(file)
    folder = file.with_name(f"{file.stem}-{secrets.token_hex(_TOKEN_BYTES)}")
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=file.parent) as drafts:
        draft = Path(drafts, f"{folder.name}.vtm")
        writer = vtkXMLMultiBlockDataWriter()
        writer.SetFileName(str(draft))
        _run(writer, blocks)
        for written in Path(drafts).rglob("*"):
            flush(written)
        Path(drafts, folder.name).rename(folder)
        flush(file.parent)
        draft.replace(file)
    flush(file.parent)
    for old in replaced:
        shutil.rmtree(old)


def _folders_of(file: Path) -> list[Path]:
    """List the folders of blocks that `write_vtm` made for what is now at `file`."""
    text = file.read_bytes() if file.exists() else b""
    folders = file.parent.glob(f"{glob.escape(file.stem)}-{'[0-9a-f]' * 2 * _TOKEN_BYTES}")
    return [folder for folder in folders if folder.name.encode() in text]


def _to_dataset(mesh: AnyMesh, warn: Warn) -> Any:
    mesh = _without_odd_fields(mesh, warn)
    if isinstance(mesh, DomainMesh):
        return mesh.to_pyvista()
    return to_pyvista(tensors_of(mesh), notes_layout=True)


def _without_odd_fields(mesh: SameMesh, warn: Warn) -> SameMesh:
    def keep(field: Field) -> Any:
        if _is_held(field.value):
            return field.value
        return warn(f"left out {field.name}, since VTK holds only arrays of real numbers and of strings")

    return rewrite_fields(mesh, keep)


def _is_held(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not (value.is_complex() or value.is_nested or value.layout != torch.strided)
    rows = np.array(value.data if isinstance(value, NonTensorDataBase) else value.tolist(), object)
    return rows.ndim < 2 and all(isinstance(row, str) for row in rows.flat)


def _encode(dataset: Any) -> bytes:
    from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter, vtkXMLUnstructuredGridWriter

    writer = vtkXMLPolyDataWriter() if dataset.IsA("vtkPolyData") else vtkXMLUnstructuredGridWriter()
    writer.WriteToOutputStringOn()
    _run(writer, dataset)
    return str(writer.GetOutputString()).encode()


def _run(writer: Any, dataset: Any) -> None:
    _escape_names(dataset)
    writer.SetInputData(dataset)
    writer.SetDataModeToBinary()
    writer.SetHeaderTypeToUInt64()
    if not writer.Write() or writer.GetErrorCode():
        raise OSError(f"VTK could not write the file (its error code is {writer.GetErrorCode()})")


def _escape_names(dataset: Any) -> None:
    """VTK puts the names of arrays into its XML as they are, so a field "p < 0" would spoil the file."""
    groups = [dataset.GetFieldData()]
    if dataset.IsA("vtkDataSet"):
        groups += [dataset.GetPointData(), dataset.GetCellData()]
    else:
        for block in dataset:
            _escape_names(block)
    for array in [group.GetAbstractArray(i) for group in groups for i in range(group.GetNumberOfArrays())]:
        array.SetName(html.escape(array.GetName()))
