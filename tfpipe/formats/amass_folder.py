"""Finds AMASS files in a folder of archives and extracted subsets, in the order in which EM-POSE takes them."""

import contextlib
import dataclasses
import hashlib
import itertools
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tfpipe.errors import DataError
from tfpipe.formats import amass, amass_subsets, archives
from tfpipe.formats.archives import Member

# The publisher's own kind is always taken. Another kind must have a subset's name, or it may be any download.
_ARCHIVE = re.compile(r"(.+?)(?: ?\(\d+\))?\.tar(?: ?\(\d+\))?(\.bz2|\.gz|\.xz)?", re.IGNORECASE)
_TAIL_BYTES = 4096


class File(NamedTuple):
    """`id` is the path from the AMASS folder, `inside` the path from the subset's."""

    id: str
    subset: str
    inside: str
    member: Member


@dataclasses.dataclass(frozen=True)
class Part:
    """All that extracts to the folder `top`: that folder, or else archives. `top` is empty for loose files."""

    root: Path
    top: str
    archives: tuple[Path, ...] = ()

    @contextlib.contextmanager
    def open(self, subsets: Collection[str] | None, scratch_dir: Path | None) -> Iterator[list[File]]:
        """Lists the files of the subsets with these keys, or of all. They can be read inside the block."""
        with contextlib.ExitStack() as stack:
            files = [
                File(id, *_locate(self.root, id), member)
                for id, member in self._members(stack, scratch_dir)
                if amass.may_be_motion(id)
            ]
            files = [file for file in files if subsets is None or amass_subsets.key(file.subset) in subsets]
            files.sort(key=lambda file: archives.walk_order(file.id))
            for one, other in itertools.pairwise(files):
                if one.id == other.id:
                    raise DataError(f"{one.member.path}: {other.member.root} has this clip too. Keep one of the two.")
            yield files

    def _members(self, stack: contextlib.ExitStack, scratch_dir: Path | None) -> Iterator[tuple[str, Member]]:
        if self.archives:
            for archive in self.archives:
                prefix = _missing_folder(archive)
                for member in stack.enter_context(archives.open_members(archive, scratch_dir)):
                    yield prefix + member.name.removeprefix("./"), member
        elif self.top:
            members = archives.list_folder(self.root / self.top)
            packed = next((member for member in members if member.name.lower().endswith(".tar.bz2")), None)
            if packed and not any(amass.may_be_motion(member.name) for member in members):
                raise DataError(f"{packed.path}: archives are read only at the top of {self.root}. Move it there.")
            yield from ((f"{self.top}/{member.name}", member) for member in members)
        else:
            yield from ((path.name, archives.file_member(path)) for path in _entries(self.root) if path.is_file())


def find(root: Path, subsets: Collection[str] | None) -> list[Part]:
    """Returns the parts that can hold the subsets with these keys, in order. `root` may also be one archive.

    An extracted folder takes the place of its archive, which is some 50 times slower to read.
    """
    if not root.exists():
        return []
    entries = [root] if root.is_file() else _entries(root)
    folders = {entry.name for entry in entries if entry.is_dir() and _wanted(entry.name, subsets)}
    packed: dict[str, list[Path]] = {}
    for entry in entries:
        named = _ARCHIVE.fullmatch(entry.name) if entry.is_file() else None
        if not named or not _wanted(named[1], subsets):
            continue
        if amass_subsets.known(named[1]) or (named[2] or "").lower() == ".bz2" or entry == root:
            top = (_missing_folder(entry) + archives.first_name(entry)).partition("/")[0]
            if top not in folders or not any((root / top).rglob("*.[nN][pP][zZ]")):
                packed.setdefault(top, []).append(entry)
    loose = {""} if root.is_dir() and any(amass.may_be_motion(entry.name) for entry in entries) else set()
    return [Part(root, top, tuple(packed.get(top, ()))) for top in sorted(folders | packed.keys() | loose)]


def files_mark(files: Iterable[File]) -> str:
    """Returns a digest of the files' names and contents, which is the same for an archive and its folder."""
    return hashlib.sha256(ascii([(file.id, _mark(file.member)) for file in files]).encode()).hexdigest()


def archives_mark(part: Part) -> list[str]:
    return sorted(_mark(archives.file_member(archive)) for archive in part.archives)


def _mark(member: Member) -> str:
    """A zip and a bzip2 file both end with checksums of all their content, so the end stands for the whole."""
    with member.opener() or contextlib.nullcontext() as stream:
        if stream is None:
            return ""
        stream.seek(max(member.size - _TAIL_BYTES, 0))
        return f"{member.size} {zlib.crc32(stream.read())}"


def _entries(root: Path) -> list[Path]:
    entries = sorted(entry for entry in root.iterdir() if not archives.is_hidden(entry.name))
    for entry in entries:
        archives.check_link(entry)
    return entries


def _wanted(name: str, subsets: Collection[str] | None) -> bool:
    """An unknown name may be a folder around the subsets."""
    return subsets is None or not amass_subsets.known(name) or amass_subsets.key(name) in subsets


def _missing_folder(archive: Path) -> str:
    """Returns the subset's folder for an archive that was packed from inside it, and otherwise nothing."""
    named, (subset, _) = _ARCHIVE.fullmatch(archive.name), amass_subsets.locate(archives.first_name(archive))
    return f"{named[1]}/" if named and amass_subsets.known(named[1]) and not amass_subsets.known(subset) else ""


def _locate(root: Path, id: str) -> tuple[str, str]:
    """The folder that the user named may be a subset itself."""
    found, own = amass_subsets.locate(id), amass_subsets.known(root.absolute().name)
    return (own, id) if own and not amass_subsets.known(found[0]) else found
