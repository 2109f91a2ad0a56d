"""Reading the TOML files that people edit, and writing any file so that a crash never leaves half of it."""

import os
import re
import tempfile
import tomllib
import unicodedata
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
import webencodings
from pydantic import ValidationError

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.validation import Document, first_problem

LARGEST_FILE = 1024 * 1024

D = TypeVar("D", bound=Document)


class LineError(Exception):
    """The reader that catches it adds the file's name."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")


def read_text(path: Path) -> str:
    """The text of a small file, however an editor saved it."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"{path} is larger than the limit of 1 MB.")
    try:
        text: str = webencodings.decode(content, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path, shape: type[D]) -> D:
    text = read_text(path)
    try:
        fields = _with_plain_keys(tomllib.loads(text), path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_paste_hint(text, error)}") from None
    version = fields.get("version")
    if isinstance(version, str):
        raise InputError(f"{path}: version is a number. Write it without quotes.")
    if isinstance(version, int) and version > shape.model_fields["version"].default:
        raise InputError(f"{path} has version {version}, from a newer gpuyard. Upgrade gpuyard.")
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path}: {first_problem(error, _all_keys(shape))}") from None


def write_toml(path: Path, document: Document) -> None:
    write_private(path, tomli_w.dumps(document.model_dump(mode="json", exclude_none=True)).encode())


def check_writable(path: Path) -> None:
    """Fails now if writing would, before something is done that only this file will record."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_private(path: Path, content: bytes) -> None:
    """Replaces the file in one step. Only its owner can read it, since even an RPC URL may hold a key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _paste_hint(text: str, error: ValueError) -> str:
    """Names what a paste from a web page leaves at the error's place, as it is hard to see."""
    place = re.search(r"at line (\d+), column (\d+)", str(error))
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :] if place else ""
    if rest.startswith("```"):
        return " Remove the ``` lines."
    if rest[:1].isascii():
        return ""
    return f" The character there is a {unicodedata.name(rest[0], 'special one').lower()}. Retype it."


def _with_plain_keys(value: Any, path: Path) -> Any:
    if isinstance(value, list):
        return [_with_plain_keys(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    plain = {}
    for key, item in value.items():
        name = key.strip().lower().replace("-", "_")
        if name in plain:
            raise InputError(f"{path} sets {quote(name)} twice. Keep one.")
        plain[name] = _with_plain_keys(item, path)
    return plain


def _all_keys(shape: type[Document]) -> set[str]:
    schema = shape.model_json_schema()
    return {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", {})}
