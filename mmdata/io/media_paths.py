"""Finding the file that a media cell names, in local folders, in archives and below URLs."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmdata.errors import Code, DataError, located
from mmdata.io.archives import archive_protocol, is_archive_name
from mmdata.io.lookups import is_archive_for, is_in
from mmdata.io.meshes.options import split_options, split_url_options
from mmdata.io.url_paths import MemberName, Url, UrlPath, is_url, local_path, split_member, url_name


def locate_media(name: str, folders: Sequence[Path | UrlPath]) -> Path | Url:
    """Find the file in `folders`. If one is a URL, only that one is used, since a search costs requests."""
    remote = next((folder for folder in folders if isinstance(folder, UrlPath)), None)
    if remote is not None and not name.strip().startswith(("/", "file:///")):
        plain, after = split_url_options(name.strip())
        if is_archive_name(remote.name) and not split_member(remote.url):
            remote = UrlPath(_member_of(remote.url, ""))
        url = with_archive_located((remote / plain.replace("\\", "/")).url, [Path()])
        return Url(f"{url}#{after}", url.options) if after else url
    return _find_file(name, [folder if isinstance(folder, Path) else Path("/") for folder in folders])


def with_archive_located(url: Url, folders: Sequence[Path | UrlPath]) -> Url:
    """If the URL names a member of an archive with a relative path, find that archive in `folders`."""
    if (member := split_member(url)) is None or is_url(member.archive):
        return url
    archive = locate_media(os.path.expanduser(member.archive), folders)  # noqa: PTH111 (Path's form may raise)
    options = archive.options if isinstance(archive, Url) and archive.options else url.options
    return Url(str(member._replace(archive=str(archive))), options)


def _member_of(archive: Url, name: str) -> Url:
    return Url(str(MemberName(archive_protocol(url_name(archive)), name, archive)), archive.options)


def _find_file(name: str, folders: Sequence[Path]) -> Path | Url:
    if name.startswith("file:///"):  # As Qwen-VL's rows name a local file.
        name = str(local_path(name))
    spellings = dict.fromkeys([name, name.strip().replace("\\", "/")])
    for folder in folders:
        for spelling in spellings:
            plain, after = split_options(spelling)
            if is_archive_for(folder, spelling):
                # A missing member is reported when it is read, since the archive can suggest another.
                with located(file=folder, code=Code.BAD_SOURCE):
                    member = spelling if is_in(folder, spelling) else spelling.strip()
                return _member_of(Url(str(folder.absolute())), member)
            if is_in(folder, spelling) or (after and is_in(folder, plain)):
                return (folder / spelling).absolute()
    first = (folders[0] / name).absolute()
    others = [str(folder.absolute()) for folder in folders if (folder / name).absolute() != first]
    also = f", nor in {', '.join(map(repr, others))}" if others else ""
    raise DataError(f"there is no such file{also}", file=first, code=Code.MISSING_FILE)
