import os
import subprocess


def git(folder, *words):
    settings = ["--literal-pathspecs", "-c", "user.name=x", "-c", "user.email=x@example.com"]
    done = subprocess.run(["git", *settings, *words], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def own_git_settings(folder, monkeypatch):
    """The user's global ignore file becomes config/git/ignore in this folder."""
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def as_saved(text):
    """The same text, as editors and spreadsheets save it."""
    return [
        text.encode(),
        text.rstrip("\n").encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r").encode(),
        text.encode("utf-16"),
        ("\n\n" + text + "\n \n").encode(),
    ]
