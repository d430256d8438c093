"""Every change that `prepare` makes to a store's folder. Each is one rename, made under the store's lock."""

import errno
import fcntl
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from mmdata.atomic import flush, write_atomically
from mmdata.desktop_files import is_desktop_file
from mmdata.errors import StoreError
from mmdata.memmap.manifest import added_paths
from mmdata.progress import say
from mmdata.store.building.tasks import TaskResult
from mmdata.store.format import archives
from mmdata.store.format.manifest import (
    FEATURES,
    MANIFEST,
    PARTS,
    REPLACED,
    SHARD_NAME,
    SHARDS,
    WORK,
    Manifest,
    ShardEntry,
    is_manifest,
    parse_manifest,
    read_manifest,
)
from mmdata.store.reading.verify import damage_of

_held_locks: set[IO[bytes]] = set()


def _drop_inherited_locks() -> None:
    """Close the locks in a forked child, which could outlive a killed `prepare` and keep the store locked."""
    while _held_locks:
        _held_locks.pop().close()


os.register_at_fork(after_in_child=_drop_inherited_locks)


class WorkArea:
    """A locked store. Workers write only under `staging`, so one that outlives its run disturbs no other."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self.staging = store / WORK / "staging" / secrets.token_hex(8)
        self._journal_folder = store / WORK / "notes"
        self._unlinked_copy: Path | None = None

    def record_names(self) -> list[str]:
        return sorted(file.stem for file in _matching(self._journal_folder, "*.json"))

    def read_record(self, name: str) -> Any:
        try:
            return json.loads((self._journal_folder / f"{name}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write_record(self, name: str, record: object) -> None:
        self._journal_folder.mkdir(exist_ok=True)
        self._write(self._journal_folder / f"{name}.json", json.dumps(record).encode())

    def delete_records(self, names: Iterable[str]) -> None:
        for name in names:
            (self._journal_folder / f"{name}.json").unlink()

    def commit_shards(self, result: TaskResult) -> list[Any]:
        """Move a task's shards into the store, and return their stamps."""
        assert result.folder is not None
        for number, entry in enumerate(result.summary.shards):
            self._commit_shard(result.folder / str(number), entry)
        shutil.rmtree(result.folder, ignore_errors=True)
        return list(map(self._stamp, result.summary.shards))

    def _commit_shard(self, folder: Path, entry: ShardEntry) -> None:
        target = self.store / SHARDS / entry.name
        target.parent.mkdir(exist_ok=True)
        if target.exists():
            if damage_of(self.store, entry) is None:
                return
            if _has_users_files(target):
                raise StoreError(
                    "is a damaged shard with files added to it, so it is not replaced", file=target
                )
            self._discard(target)
        (folder / entry.name).rename(target)
        flush(target.parent)

    def unpack_archives(self) -> None:
        """Turn the shards of a store that was downloaded from a bucket into folders."""
        for file in _matching(self.store / SHARDS, f"*{archives.SUFFIX}"):
            # A damaged one is built again, like a missing one.
            with suppress(StoreError):
                if not file.with_suffix("").exists():
                    archives.extract(file.read_bytes(), self.staging / file.stem)
                    (self.staging / file.stem).rename(file.with_suffix(""))
            file.unlink()

    def stamp_if_intact(self, entry: ShardEntry, stamp: Any) -> Any:
        """Return the shard's stamp, or None if it is damaged. It is read in full if that is a new one."""
        now = self._stamp(entry)
        return now if now == stamp or damage_of(self.store, entry) is None else None

    def shard_bytes(self, entry: ShardEntry) -> int:
        return self._stamp(entry)[1]

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.store).free

    def _stamp(self, entry: ShardEntry) -> list[int]:
        """Return the count, size and times of the shard's files, which any write or deletion changes."""
        files = [
            file.stat() for file in _matching(self.store / SHARDS / entry.name, "**/*") if file.is_file()
        ]
        return [len(files), sum(each.st_size for each in files), sum(each.st_ctime_ns for each in files)]

    def manifest(self) -> Manifest | None:
        with suppress(StoreError):
            return read_manifest(self.store)
        return None

    def commit_manifest(self, manifest: Manifest) -> None:
        if (file := self.store / MANIFEST).exists():
            self._keep_for_readers(file)
        self._write(file, manifest.to_json())

    def _keep_for_readers(self, file: Path) -> None:
        kept = self.store / REPLACED / f"{self.staging.name}.json"
        kept.parent.mkdir(exist_ok=True)
        try:
            kept.hardlink_to(file)
        except OSError:
            # Without links, readers cannot be seen. They get until the next run.
            self._write(kept, file.read_bytes())
            self._unlinked_copy = kept

    def delete_unused_shards(self) -> None:
        """Delete the shards and features that neither the manifest nor a reader's replaced one names."""
        used = set(self._held_shards())
        if (self.store / MANIFEST).exists():
            try:
                used.update(entry.name for entry in read_manifest(self.store).shards)
            except StoreError:
                return
        for folder in self.store.glob(f"{SHARDS}/*"):
            if folder.name not in used and SHARD_NAME.fullmatch(folder.name) and not _has_users_files(folder):
                self._discard(folder)
        for folder in self.store.glob(f"{FEATURES}/*"):
            if folder.name not in used and SHARD_NAME.fullmatch(folder.name):
                self._discard(folder)

    def _held_shards(self) -> Iterator[str]:
        for file in _matching(self.store, f"{REPLACED}/*.json"):
            try:
                if file != self._unlinked_copy:
                    with file.open("r+b") as stream:
                        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        file.unlink()
                    continue
            except (BlockingIOError, PermissionError):
                pass
            with suppress(StoreError):
                yield from (entry.name for entry in parse_manifest(file.read_bytes(), file).shards)

    def _write(self, file: Path, data: bytes) -> None:
        write_atomically(file, data, draft_folder=self.staging)

    def _discard(self, folder: Path) -> None:
        # Renamed first, so that a half-deleted folder never has its old name.
        shutil.rmtree(folder.rename(self.staging / secrets.token_hex(8)), ignore_errors=True)


def _counts(path: Path) -> bool:
    return not is_desktop_file(path.name) or path.is_dir()


def _matching(folder: Path, pattern: str) -> list[Path]:
    return list(filter(_counts, folder.glob(pattern)))


def _has_users_files(shard: Path) -> bool:
    with suppress(StoreError):
        return bool(added_paths(shard))
    return False


@contextmanager
def work_area(store: Path) -> Iterator[WorkArea]:
    """Lock the store, after any other run on it has ended."""
    was_absent = not store.exists()
    _check_is_ours(store)
    area = WorkArea(store)
    with _locked(store / WORK / "lock"):
        try:
            shutil.rmtree(area.staging.parent, ignore_errors=True)
            area.staging.mkdir(parents=True)
            area.unpack_archives()
            yield area
        finally:
            shutil.rmtree(area.staging.parent, ignore_errors=True)
            if not (store / MANIFEST).exists() and not _matching(store, f"{SHARDS}/*"):
                _remove_empty_store(store, was_absent)


def _remove_empty_store(store: Path, was_absent: bool) -> None:
    shutil.rmtree(store / WORK / "notes", ignore_errors=True)
    with suppress(OSError):
        (store / SHARDS).rmdir()
    # The lock goes last, and nothing after it is forced: another run may begin at once.
    with suppress(OSError):
        (store / WORK / "lock").unlink()
        (store / WORK).rmdir()
        if was_absent:
            store.rmdir()


def _check_is_ours(store: Path) -> None:
    if not store.exists():
        return
    if not store.is_dir():
        raise StoreError("exists and is not a folder. Remove it, or choose another path", file=store)
    paths = sorted(filter(_counts, store.iterdir()))
    is_marked = (store / WORK / "lock").exists() or is_manifest(store / MANIFEST)
    ours = (WORK, PARTS, MANIFEST, SHARDS, FEATURES) if is_marked else (WORK, PARTS)
    # NFS gives such a name to a file that is deleted while open.
    others = [path for path in paths if path.name not in ours and not path.name.startswith(".nfs")]
    for name in (SHARDS, FEATURES, PARTS):
        inside = {path: path.name.removesuffix(archives.SUFFIX) for path in _matching(store, f"{name}/*")}
        others += [path for path, stem in inside.items() if not SHARD_NAME.fullmatch(stem)]
    if others:
        raise StoreError(
            f"holds {str(others[0].relative_to(store))!r}, which mmdata did not write, "
            "so it is not replaced. Move that away, or choose another path",
            file=store,
        )


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    while True:
        with _open_lock(file) as stream:
            _held_locks.add(stream)
            try:
                _wait_for_lock(stream, file)
                # A run that failed with nothing done deletes its lock file.
                if file.exists() and os.path.samestat(os.fstat(stream.fileno()), file.stat()):
                    yield
                    return
            finally:
                _held_locks.discard(stream)


def _open_lock(file: Path) -> IO[bytes]:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.open("ab")
    except OSError as error:
        if error.errno not in (errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        raise StoreError(f"cannot write a store here ({error.strerror})", file=file.parents[1]) from error


def _wait_for_lock(stream: IO[bytes], file: Path) -> None:
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        say(f"Waiting for another prepare of {file.parents[1]} to end")
        fcntl.flock(stream, fcntl.LOCK_EX)
    except OSError as error:
        reason = f"cannot lock the store ({error.strerror}). On Lustre, mount with the option flock"
        raise StoreError(reason, file=file) from error
