"""What git says of a folder, and its ignore rules for where it cannot say."""

import os
import re
import subprocess
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuyard._files.patterns import Pattern, parse_patterns
from gpuyard_protocol.local.files import LARGEST_FILE

Rules = tuple[tuple[Path, tuple[Pattern, ...]], ...]
_SUBMODULE = "160000 "
# A hook that runs gpuyard has GIT_DIR and GIT_INDEX_FILE set, perhaps for another repository.
_KEPT_VARIABLES = re.compile(r"(?!GIT_)|GIT_CONFIG_|GIT_EXEC_PATH")


@dataclass(frozen=True)
class Listing:
    """Paths as text. Each set also has the folders above its files."""

    tracked: frozenset[str]
    untracked: frozenset[str]
    submodules: frozenset[str]

    def has(self, path: str) -> bool:
        """Some disks ignore case or Unicode form, and then git may spell a name otherwise than they do."""
        if path in self.tracked or path in self.untracked:
            return True
        with suppress(OSError, KeyError):
            return os.path.samestat(os.lstat(self._spellings[_folded(path)]), os.lstat(path))
        return False

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {_folded(path): path for path in self.tracked | self.untracked}


def repository_of(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if os.path.lexists(parent / ".git")), None)


def list_files(top: Path, folder: Path) -> Listing | None:
    """None if git is not installed, or will not read the repository."""
    # A repository's own config can name programs: a file monitor, and the transport of a partial clone.
    git = ["git", "-c", "core.fsmonitor=false", f"--work-tree={top}", "-C", str(folder), "ls-files", "-z"]
    env = {name: value for name, value in os.environ.items() if _KEPT_VARIABLES.match(name)}
    env |= {"GIT_ALLOW_PROTOCOL": "", "GIT_CEILING_DIRECTORIES": str(top.parent)}
    try:
        staged, others = (
            os.fsdecode(subprocess.check_output([*git, *flags], env=env, stderr=subprocess.DEVNULL))
            for flags in (["--stage"], ["--others", "--exclude-standard"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    entries = [entry.partition("\t") for entry in staged.split("\0")[:-1]]
    return Listing(
        _with_parents(folder, (name for _, _, name in entries)),
        _with_parents(folder, others.split("\0")[:-1]),
        frozenset(str(folder / name) for info, _, name in entries if info.startswith(_SUBMODULE)),
    )


def is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    """By a pattern for the path itself. The deepest file that has one decides."""
    for base, patterns in reversed(rules):
        if parts := path.parts[len(base.parts) :]:
            for pattern in reversed(patterns):
                if pattern.matches(parts, is_folder):
                    return not pattern.is_negated
    return False


def rules_above(top: Path | None, folder: Path) -> Rules:
    rules = rules_in(top or folder, _global_ignore_file())
    if top is not None:
        rules += rules_in(top, top / ".git/info/exclude")
        for parent in reversed(folder.parents):
            rules += rules_in(parent, parent / ".gitignore") if parent.is_relative_to(top) else ()
    return rules


def rules_in(base: Path, file: Path) -> Rules:
    """As git does, this reads bytes in any encoding."""
    if not file.is_file():
        return ()
    with file.open("rb") as content:
        lines = os.fsdecode(content.read(LARGEST_FILE)).removeprefix("\ufeff").split("\n")
    return ((base, parse_patterns(line.removesuffix("\r") for line in lines)),)


def _global_ignore_file() -> Path:
    with suppress(OSError):
        asked = subprocess.run(
            ["git", "config", "--global", "--includes", "--path", "core.excludesFile"], capture_output=True
        )
        if named := asked.stdout.strip():
            return Path(os.fsdecode(named))
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git/ignore"


def _with_parents(folder: Path, names: Iterable[str]) -> frozenset[str]:
    found = set()
    for name in (name.rstrip("/") for name in names):
        while name and name not in found:
            found.add(name)
            name = name.rpartition("/")[0]
    return frozenset(f"{str(folder).rstrip('/')}/{name}" for name in found)


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()
