"""The one archive format: a plain tar of folders and regular files, sorted, with no owners or times.

So the same files give the same bytes, and the same digest, on any machine.
"""

import hashlib
import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath

from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.units import format_size

MOST_ENTRIES = 200_000
_MOST_NAME_BYTES = 16 * 2**20
_DEEPEST = 200
_LONGEST_NAME = 255
_LONGEST_PATH = 3000  # Leaves room for the folder in Linux's 4096.
EMPTY_DIGEST = hashlib.sha256(bytes(tarfile.RECORDSIZE)).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class TooLargeError(ResultError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"The result is larger than the limit of {format_size(limit)}.")


def repack(source: Path, target: Path, limit: int = 2**63) -> list[str]:
    """Rewrites a tar of one folder, as an engine gives it, in our format. Returns the names left out."""
    left_out, size = [], 0
    with tarfile.open(source, "r:") as given, tarfile.open(target, "w:", format=tarfile.PAX_FORMAT) as packed:
        members = {member.name: member for member in _members(given)}
        for member in sorted(members.values(), key=lambda member: PurePosixPath(member.name).parts):
            entry = tarfile.TarInfo("/".join(PurePosixPath(member.name).parts[1:]))
            content = members.get(member.linkname, member) if member.islnk() else member
            if not entry.name:
                continue
            if _is_too_long(entry.name):  # The client would have to refuse the whole result for it.
                left_out.append(entry.name)
            elif content.isdir():
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                packed.addfile(entry)
            elif content.isreg():
                if (size := size + content.size) > limit:  # Each hard link becomes a copy.
                    raise TooLargeError(limit)
                entry.size, entry.mode = content.size, 0o755 if content.mode & 0o100 else 0o644
                packed.addfile(entry, given.extractfile(content))
            else:
                left_out.append(entry.name)
    return left_out


def unpack(source: Path, folder: Path) -> None:
    """Writes nothing outside `folder`, and nothing at all if an entry is unsafe or would replace a file."""
    try:
        with tarfile.open(source, "r:") as archive:
            places = [(member, _place(member, folder)) for member in _members(archive)]
            places = [(member, place) for member, place in places if not _is_there(archive, member, place)]
            _check_clashes([member for member, _ in places], folder)
            folder.mkdir(parents=True, exist_ok=True)
            for member, place in places:
                if member.isdir():
                    place.mkdir(parents=True, exist_ok=True)
                elif content := archive.extractfile(member):
                    place.parent.mkdir(parents=True, exist_ok=True)
                    with place.open("xb") as file:
                        shutil.copyfileobj(content, file)
                    if member.mode & 0o100:
                        place.chmod(place.stat().st_mode | 0o100)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise ResultError(f"The result is not a sound archive: {error}.") from None


def _members(archive: tarfile.TarFile) -> list[tarfile.TarInfo]:
    members: list[tarfile.TarInfo] = []
    names = 0
    for member in archive:
        names += len(member.name) + len(member.linkname)
        if len(members) == MOST_ENTRIES or names > _MOST_NAME_BYTES:
            raise ResultError(
                f"The result has more than {MOST_ENTRIES} files, or 16 MB of names. Pack them into fewer."
            )
        members.append(member)
    return members


def _place(member: tarfile.TarInfo, folder: Path) -> Path:
    name = PurePosixPath(member.name)
    plain = member.isdir() or (member.isreg() and not member.issparse())
    if not plain or name.is_absolute() or ".." in name.parts:
        raise ResultError(f"The result's entry {quote(member.name)} is not a plain file inside the result.")
    if _is_too_long(str(name)):
        raise ResultError(f"The result's entry {quote(member.name)} has too long a name.")
    place = folder / name
    if not Path(os.path.realpath(place)).is_relative_to(os.path.realpath(folder)):
        raise ResultError(f"{quote(member.name)} would be written through a link that leaves {folder}.")
    return place


def _is_too_long(name: str) -> bool:
    encoded = os.fsencode(name)
    parts = encoded.split(b"/")
    return len(encoded) > _LONGEST_PATH or len(parts) > _DEEPEST or max(map(len, parts)) > _LONGEST_NAME


def _is_there(archive: tarfile.TarFile, member: tarfile.TarInfo, place: Path) -> bool:
    """The same file again replaces nothing, so a fetch can be repeated."""
    content = archive.extractfile(member)
    if content is None or not place.is_file() or place.stat().st_size != member.size:
        return False
    digest = hashlib.sha256()
    while block := content.read(2**20):
        digest.update(block)
    return digest.hexdigest() == file_digest(place)


def _check_clashes(members: list[tarfile.TarInfo], folder: Path) -> None:
    """A file needs a place of its own. A folder, named or only implied, may be there already."""
    is_folder = {PurePosixPath(): True}
    for member in members:
        name, wanted = PurePosixPath(member.name), member.isdir()
        while name not in is_folder:
            place = folder / name
            if os.path.lexists(place) and not (wanted and place.is_dir()):
                raise ResultError(f"{folder} already has {quote(name)}. Fetch into another folder.")
            is_folder[name] = wanted
            name, wanted = name.parent, True
        if not (wanted and is_folder[name]):
            raise ResultError(f"The result holds {quote(name)} twice.")
