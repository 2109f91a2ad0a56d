"""From a stranger's archive to files in a folder of ours."""

import hashlib
import io
import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath

from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.units import format_size
from gpuyard_protocol.wire.archive import CHUNK, by_name, check_entries, file_digest, reading

_LEFT_FREE = 64 * 2**20


def check_free_space(folder: Path, needed: int) -> None:
    if needed > (free := max(shutil.disk_usage(folder).free - _LEFT_FREE, 0)):
        raise ResultError(
            f"The files need {format_size(needed)} on the disk of {folder}, which has {format_size(free)}. "
            "Make room, or fetch to another disk."
        )


def unpack(source: Path, folder: Path) -> None:
    """Writes nothing outside `folder`, and nothing at all if an entry is unsafe or would replace a file."""
    with reading(source) as (archive, members):
        check_entries(members)
        files = {member.name: member for member in members if member.isreg()}
        # Under a name that the folder does not have, there is nothing to replace or to be led astray by.
        tops = {by_name(member.name)[:1] for member in members}
        taken = {top for top in tops if os.path.lexists(folder.joinpath(*top))}
        missing = []
        for member in members:
            content = files[member.linkname] if member.islnk() else member
            if not (
                by_name(member.name)[:1] in taken and _is_there(archive, content, _place(member, folder))
            ):
                missing.append(member)
        _check_room([member for member in missing if by_name(member.name)[:1] in taken], folder)
        folder.mkdir(parents=True, exist_ok=True)
        check_free_space(folder, sum(member.size for member in missing if member.isreg()))
        for parts in {by_name(member.name)[: None if member.isdir() else -1] for member in missing}:
            folder.joinpath(*parts).mkdir(parents=True, exist_ok=True)
        for member in missing:
            if member.isreg():
                _write(archive, member, folder / member.name)
            elif member.islnk():
                try:
                    (folder / member.name).hardlink_to(folder / member.linkname)
                except OSError:  # Some disks have no hard links.
                    check_free_space(folder, files[member.linkname].size)
                    _write(archive, files[member.linkname], folder / member.name)
        _make_links([member for member in missing if member.issym()], folder)


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, place: Path) -> None:
    """Under its name only once it is whole, or an interrupted fetch would block the next."""
    if not (member.size or os.path.lexists(place)):
        place.touch(0o766 if member.mode & 0o100 else 0o666, exist_ok=False)
        return
    draft = place.with_name(f".gpuyard-{hashlib.sha256(os.fsencode(place.name)).hexdigest()[:16]}.draft")
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file, CHUNK)
        if member.mode & 0o100:
            draft.chmod(draft.stat().st_mode | 0o100)
        if os.path.lexists(place):  # On a disk that ignores case, two names can be one.
            raise ResultError(f"{place} is there already. Fetch into another folder.")
        draft.rename(place)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def _make_links(links: list[tarfile.TarInfo], folder: Path) -> None:
    """Last, when each folder is there, so that no link takes a folder's place on a disk that ignores case."""
    made: list[Path] = []
    try:
        for link in links:
            (folder / link.name).symlink_to(link.linkname)
            made.append(folder / link.name)
        for link in links:  # One may lead on through a link that the folder had before.
            _place(link, folder)
    except BaseException:
        for place in made:
            place.unlink()
        raise


def _place(member: tarfile.TarInfo, folder: Path) -> Path:
    place, top = folder / member.name, Path(os.path.realpath(folder))
    is_inside = Path(os.path.realpath(place)).is_relative_to(top)
    if member.issym():  # Its `..` must climb the folders that its name says.
        is_inside &= Path(os.path.realpath(place.parent)) == (top / member.name).parent
    if not is_inside:
        raise ResultError(f"{quote(member.name)} would be written through a link that {folder} has.")
    return place


def _is_there(archive: tarfile.TarFile, member: tarfile.TarInfo, place: Path) -> bool:
    """The same file again replaces nothing, so a fetch can be repeated."""
    if member.issym():
        return place.is_symlink() and place.readlink() == Path(member.linkname)
    content = archive.extractfile(member)
    if content is None or not place.is_file() or place.stat().st_size != member.size:
        return False
    digest = hashlib.sha256()
    while block := content.read(CHUNK):
        digest.update(block)
    return digest.hexdigest() == file_digest(place)


def _check_room(members: list[tarfile.TarInfo], folder: Path) -> None:
    """A file needs a place of its own. A folder, named or only implied, may be there already."""
    seen = {PurePosixPath()}
    for member in members:
        name, is_folder = PurePosixPath(member.name), member.isdir()
        while name not in seen:
            if os.path.lexists(folder / name) and not (is_folder and (folder / name).is_dir()):
                raise ResultError(f"{folder} already has {quote(name)}. Fetch into another folder.")
            seen.add(name)
            name, is_folder = name.parent, True
