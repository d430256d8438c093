"""All that decides what sample a row gives: the transforms, their code and libraries, and the settings."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mmdata.datasets.streaming import StreamingDataset
from mmdata.datasets.wrappers import replaced_leaves
from mmdata.io.rows.rows import StreamedRows
from mmdata.store.building.changes.code import version_of
from mmdata.store.building.changes.fingerprint import Findings, fingerprint
from mmdata.store.building.changes.watching import Surroundings
from mmdata.store.building.contents import runs_pipeline, without_epochs
from mmdata.store.building.media.row_media import MEDIA_LIBRARIES, MESH_LIBRARIES
from mmdata.store.building.sources import local_files, rows_of, sources_of

# Raise it with any change to mmdata that alters a stored sample. The frozen samples in tests/formats tell.
SAMPLE_VERSION = 2

_STAGES = ("the message transform", "the mesh transform", "the image transform", "the model transform")
# Compiled libraries open these unseen by Python, so a path that a transform holds stands for its file.
_NATIVELY_READ = (
    *(".arrow", ".parquet", ".db", ".h5", ".hdf5", ".model", ".nc", ".onnx", ".safetensors", ".sqlite"),
    *(".jpeg", ".jpg", ".png"),
)
_LISTING_NAMES = {"glob", "iglob", "iterdir", "listdir", "rglob", "scandir", "walk"}


class Recipe(NamedTuple):
    """A recipe as the journal keeps it.

    Attributes:
        digests: One for each part, under the name that a message gives it.
        paths: The absolute paths that the parts hold, which their digests leave out.
        anchors: Folders that move with the project: the store, the working folder and those of the rows.
    """

    digests: dict[str, str | None]
    versions: dict[str, str]
    paths: list[str]
    anchors: list[str]

    def difference(self, earlier: "Recipe") -> str | None:
        for name in sorted(self.versions.keys() & earlier.versions.keys()):
            if self.versions[name] != earlier.versions[name]:
                return f"{name} was {earlier.versions[name] or 'absent'} and is now {self.versions[name]}"
        for name, digest in self.digests.items():
            if digest is None or digest != earlier.digests.get(name):
                return f"{name} has changed" if digest else f"{name} cannot be compared"
        moves = list(zip(earlier.anchors, self.anchors, strict=False))
        for was, now in zip(earlier.paths, self.paths, strict=True):
            if was == now:
                continue
            # While the old path is there, it may be another version of the data, unless the store came along.
            counted = moves[:1] if os.path.lexists(was) else moves
            if not any(a and b and os.path.relpath(was, a) == os.path.relpath(now, b) for a, b in counted):
                return f"the path {was} is now {now}"
        return None


@dataclass(frozen=True)
class Inspection:
    """A dataset's recipe, and what else came to light in taking it.

    Attributes:
        obstacle: Why a part has no digest, if one has none.
        held_files: The files that compiled code may read.
    """

    recipe: Recipe
    obstacle: str | None
    surroundings: Surroundings
    held_files: list[str]
    user_modules: list[str]


def inspect_recipe(dataset: Any, settings: object, store: object) -> Inspection:
    sources, found = sources_of(dataset), Findings()
    built = [each for each in sources if rows_of(each) is not None]
    # Nothing tells the rows of these from the rest of their state.
    opaque = [each for each in sources if rows_of(each) is None and type(each) not in (list, tuple)]
    all_rows = list(map(rows_of, built))
    # A dataset with a length has applied its filter already.
    filters: list[Any] = [
        each.filter_fn for each in built if isinstance(each, StreamingDataset) and each.filter_fn
    ]
    parts: dict[str, Any] = {
        "the way that mmdata builds samples": SAMPLE_VERSION,
        "the way to store samples": [settings, str(torch.get_default_dtype())],
        **{name: [each.pipeline.stages[at] for each in built] for at, name in enumerate(_STAGES)},
        "the seed or filter": [(each.seed, each.pipeline.loader) for each in built] + filters,
        "the type of a column": [rows.decoding for rows in all_rows if isinstance(rows, StreamedRows)],
        "the dataset": list(map(without_epochs, opaque)),
    }
    prints = {name: fingerprint(part, found) for name, part in parts.items()}
    libraries = ["jinja2"] * ("transformers" in found.versions)
    if not all(runs_pipeline(leaf) for each in opaque for leaf in replaced_leaves(each)) and found.rows:
        libraries += [*MEDIA_LIBRARIES, *MESH_LIBRARIES.values()]
    all_rows += found.rows
    folders = {
        "data": [str(file.parent) for file in local_files(all_rows)],
        "tree": [str(rows.folder) for rows in all_rows if rows.folder],
        # A module's `__file__` stands for its folder.
        "held": [str(Path(path).parent if path.endswith(".py") else Path(path)) for path in found.paths],
    }
    roots = {
        f"{kind} {number}": folder
        for kind, of_kind in folders.items()
        for number, folder in enumerate(of_kind if kind == "held" else dict.fromkeys(of_kind))
    }
    anchors = [
        store if isinstance(store, Path) else "",
        Path.cwd(),
        *folders["data"][:1],
        *folders["tree"][:1],
    ]
    recipe = Recipe(
        {name: each.digest for name, each in prints.items()},
        found.versions | {name: version_of(name) for name in libraries},
        list(map(os.path.realpath, found.paths)),
        [os.path.realpath(anchor) if anchor else "" for anchor in anchors],
    )
    is_all_ours = not (found.user_modules or opaque or filters) and all(
        stage.is_ours for each in built for stage in each.pipeline.stages
    )
    named = sorted(text for text in found.texts if text[:1].isalnum() or text.startswith(("./", "../")))
    searched = () if is_all_ours else (".", *filter(os.path.isdir, [*roots.values(), *named]))
    around = Surroundings(
        store,
        roots,
        frozenset(str(file) for rows in all_rows for file in rows.open_files),
        [folder for folder in dict.fromkeys(searched) if folder != "/"],
        bool(found.names & _LISTING_NAMES),
        bool(opaque),
    )
    return Inspection(
        recipe,
        next((each.obstacle for each in prints.values() if each.obstacle), None),
        around,
        sorted(text for text in found.texts if text.endswith(_NATIVELY_READ)),
        sorted(found.user_modules),
    )
