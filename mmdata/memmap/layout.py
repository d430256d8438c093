"""The names of files and of metadata entries. docs/formats.md describes the format."""

import itertools
import re
import unicodedata

MANIFEST_FILE = "mmdata.json"
META_FILE = "meta.json"
DATA_SUFFIX = ".memmap"
PART_SHAPES_SUFFIX = ".shape.memmap"
FIELDS_FOLDER = "_tensordict"

# The entry of a meta.json that holds what tensordict's layout has no place for.
EXTRAS = "_mmdata"
RESERVED_ENTRIES = frozenset({"shape", "device", "_type", "_class", "_names", "_format_version", EXTRAS})
TENSORDICT_FORMAT_VERSION = 1

TENSORDICT = "tensordict._td.TensorDict"
LAZY_STACK = "tensordict._lazy.LazyStackedTensorDict"
VALUE = "tensordict.tensorclass.NonTensorData"
SHARED_VALUE = "tensordict.tensorclass.MetaData"
VALUE_STACK = "tensordict.tensorclass.NonTensorStack"

_ESCAPED = re.compile(r'[\x00-\x20\x7f/<>:"|?*\\%]')
_LONGEST_STEM_BYTES = 255 - len(PART_SHAPES_SUFFIX)


def file_stem(entry_name: str) -> str:
    """Return the name of an entry's file or folder, escaped as tensordict expects it."""
    if entry_name in ("", ".", ".."):
        return "%2E" * len(entry_name) or "%"
    return _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", entry_name)


class EntryNames:
    """Gives the keys of one TensorDict names whose files cannot collide, even where case is ignored."""

    def __init__(self) -> None:
        self._taken_files = {MANIFEST_FILE, META_FILE}
        self._substitutes = (f"field-{number}" for number in itertools.count())

    def claim(self, key: str, suffixes: tuple[str, ...]) -> str:
        """Reserve a name for files that end in `suffixes`: the key if it is usable, else a substitute."""
        name = key
        while not self._is_free(name, suffixes):
            name = next(self._substitutes)
        # The bare stem is taken too, because two entries cannot share a name.
        self._taken_files |= _folded_files(name, ("", *suffixes))
        return name

    def _is_free(self, name: str, suffixes: tuple[str, ...]) -> bool:
        return (
            name not in RESERVED_ENTRIES
            and name.isprintable()
            and len(file_stem(name).encode()) <= _LONGEST_STEM_BYTES
            and self._taken_files.isdisjoint(_folded_files(name, ("", *suffixes)))
        )


def _folded_files(name: str, suffixes: tuple[str, ...]) -> set[str]:
    stem = unicodedata.normalize("NFD", file_stem(name)).casefold()
    return {stem + suffix for suffix in suffixes}
