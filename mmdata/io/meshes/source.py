"""A reader's input: the file's bytes, the files beside it, and a list for warnings."""

from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from mmdata.io.lookups import find_in_any_case


class MeshFileWarning(UserWarning):
    """A mesh file was read, but a part of it was left out or is in doubt."""


@dataclass
class Source:
    data: bytes
    folder: Path | None = None
    losses: list[str] = field(default_factory=list)

    def warn(self, loss: str) -> None:
        """Note something that was left out. The user is told once the whole file has been read."""
        if loss not in self.losses:
            self.losses.append(loss)

    def read_beside(self, name: str) -> bytes | None:
        """Read a local file that this one names, or return None. A URL or absolute path counts by name."""
        if self.folder is None:
            return None
        named = PureWindowsPath(name.strip().strip('"'))
        places = [named.name] if named.anchor else [named.as_posix(), named.name]
        for place in places:
            try:
                if found := find_in_any_case(self.folder / place):
                    return found.read_bytes()
            except (OSError, ValueError):
                continue
        return None
