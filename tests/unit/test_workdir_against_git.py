"""Random folders: what a workdir sends is what git would commit of them."""

import os
import random
import shutil
import tarfile
from hashlib import sha1

import pytest

from gpuyard._files.packing import pack
from gpuyard._files.selection import select_code
from gpuyard._progress import no_progress
from gpuyard_protocol.wire.archive import check_entries
from support.files import git, own_git_settings, write_files

FOLDERS = ["src", "out", "logs", "a b", "d[1]"]
FILES = ["a.py", "b.log", "keep.log", "logger.py", "top", "x.tmp", "#x", "!x", "-rf", "t ", "*", ":(top)x"]
FILES += ["é.txt", "line\nbreak", 'q"\\', os.fsdecode(b"\xff.log"), "B.LOG"]
PATTERNS = ["*.log", "!keep.log", "log*", "/top", "out/", "!out/", "!src/", "src/**/a.py", "**/logs", "out/*"]
PATTERNS += ["src/**", "!*.py", "*.tmp\r", "\\#x", "#x", "\\!x", "t\\ ", "top  ", "[ab].*", "[^a].log", "?x"]
PATTERNS += [
    "a b/",
    "d\\[1]",
    "\\*",
    "/*",
    "!/src",
    "!*/",
    "*/*.py",
    "é*",
    "**/out/**",
    "x\\",
    "",
    "**/",
    "*",
]


def random_files(chance, count):
    def place(name):
        return "/".join([*chance.choices(FOLDERS, k=chance.choice([0, 1, 1, 2, 3])), name])

    files = {place(chance.choice(FILES)): str(chance.random()) for _ in range(count)}
    return files | {place(".gitignore"): random_rules(chance) for _ in range(count // 10)}


def random_rules(chance):
    return os.fsencode("\n".join(chance.sample(PATTERNS, chance.randint(1, 4))))


def fill(chance, folder, count):
    files = random_files(chance, count) | {".gitignore": random_rules(chance)}
    write_files(folder, files)
    plain = [name for name in files if not name.endswith(".gitignore")]
    for name in chance.sample(plain, 4):
        (folder / name).chmod(0o755)
    for number, name in enumerate(chance.sample(plain, 3)):
        target = chance.choice([(folder / name).name, "nowhere", "src"])
        (folder / name).with_name(f"link{number}{chance.choice(['', '.log'])}").symlink_to(target)
    return plain


def make_repository(chance, folder, count):
    plain = fill(chance, folder, count)
    git(folder, "init")
    write_files(folder, {".git/info/exclude": random_rules(chance)})
    tracked = chance.sample(plain, len(plain) // 3)
    git(folder, "add", "--force", "--", *tracked)
    git(folder, "commit", "--message", "x")
    (folder / tracked[0]).unlink()
    (folder / tracked[1]).write_text("changed")


def committed_by_git(folder):
    """Each name's mode and blob after `git add --all`, which the code under test never runs."""
    git(folder, "add", "--all", ".")
    found = {}
    for entry in git(folder, "ls-files", "--stage", "-z").split("\0")[:-1]:
        facts, _, name = entry.partition("\t")
        mode, blob, _ = facts.split()
        inner = committed_by_git(folder / name) if mode == "160000" else None
        found |= {name: (mode, blob)} if inner is None else {f"{name}/{k}": v for k, v in inner.items()}
    return found


def sent(folder, archive):
    pack(select_code(folder), archive, "", no_progress)
    found = {}
    with tarfile.open(archive) as packed:
        check_entries(packed)
        for entry in (entry for entry in packed if not entry.isdir()):
            content = os.fsencode(entry.linkname) if entry.issym() else packed.extractfile(entry).read()
            blob = sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
            found[entry.name] = ("120000" if entry.issym() else f"100{entry.mode:o}", blob)
    return found


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["repository", "subfolder", "no repository"])
def test_a_workdir_sends_what_git_would_commit(tmp_path, monkeypatch, kind, seed):
    own_git_settings(tmp_path, monkeypatch)
    chance, top = random.Random(f"{kind} {seed}"), tmp_path / "top"
    write_files(tmp_path, {"config/git/ignore": chance.choice(["*.tmp", "logs/", "é*"])})
    folder = top / "project" if kind == "subfolder" else top
    if kind == "no repository":
        fill(chance, top, 80)
    else:
        make_repository(chance, top, 60)
    if kind == "subfolder":
        fill(chance, folder, 50)
        git(folder, "add", "--force", "--", *(entry.name for entry in sorted(folder.iterdir())[-3:]))
        with (top / ".gitignore").open("a") as rules:
            rules.write("\n!/project\n")  # An ignored workdir is sent, and there we differ on purpose.
    if seed % 2:
        make_repository(chance, folder / "nested", 20)
        if kind != "no repository":
            make_repository(chance, tmp_path / "library", 20)
            git(
                folder,
                "-c",
                "protocol.file.allow=always",
                "submodule",
                "add",
                "-f",
                tmp_path / "library",
                "sub",
            )
            fill(chance, folder / "sub/more", 20)
            shutil.rmtree(tmp_path / "library")
    ours = sent(folder, tmp_path / "sent.tar")
    git(top, "init")
    assert ours == committed_by_git(folder)
