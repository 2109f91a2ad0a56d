"""What a dry run says of the files that a job would get."""

from collections import defaultdict
from collections.abc import Iterator

from gpuyard._files.selection import Entry, Reason, Selection
from gpuyard._request.request import Need
from gpuyard._submit.inputs import Supplies
from gpuyard_cli.support.terminal import show
from gpuyard_protocol.model.units import format_size

_MAX_LINES = 100


def inputs_json(supplies: Supplies, need: Need) -> dict[str, object]:
    found = {label: _as_json(one) for label, one in supplies.selections(need.sources).items()}
    if (data := need.spec.data) and data.kind == "url":
        found["data"] = {"sent": [{"path": data.file_name, "size": data.size}], "left_out": []}
    return {"files": found}


def show_inputs(supplies: Supplies, need: Need) -> None:
    for label, selection in supplies.selections(need.sources).items():
        files = _files(selection)
        show(f"\n/{label} gets {_amount(files)} from {selection.root}:")
        _show_some([_line(one) for one in files] if len(files) <= _MAX_LINES else list(_by_folder(files)))
        if selection.left_out:
            show("Left out:")
            left_out = sorted(selection.left_out.items(), key=lambda one: list(Reason).index(one[1]))
            _show_some([f"{_shown(name)}  ({reason.value})" for name, reason in left_out])
    if (data := need.spec.data) and data.kind == "url":
        show(f"\n/data gets {_shown(data.file_name)}, which the provider downloads.")


def _as_json(selection: Selection) -> dict[str, object]:
    return {
        "sent": [
            {"path": one.name} | ({"link": one.target} if one.target else {"size": one.size})
            for one in _files(selection)
        ],
        "left_out": [{"path": name, "reason": one.name.lower()} for name, one in selection.left_out.items()],
    }


def _files(selection: Selection) -> list[Entry]:
    return [one for one in selection.entries if one.source or one.target]


def _by_folder(files: list[Entry]) -> Iterator[str]:
    groups = defaultdict(list)
    for one in files:
        groups[one.name.partition("/")[0]].append(one)
    for name, group in groups.items():
        yield _line(group[0]) if len(group) == 1 else f"{_shown(name)}/  {_amount(group)}"


def _show_some(lines: list[str]) -> None:
    for line in lines[:_MAX_LINES]:
        show(f"  {line}")
    if len(lines) > _MAX_LINES:
        show(f"  and {len(lines) - _MAX_LINES} more, which --json lists")


def _line(entry: Entry) -> str:
    return _shown(entry.name) + (f" -> {_shown(entry.target)}" if entry.target else f"  {_size(entry.size)}")


def _amount(files: list[Entry]) -> str:
    return f"{len(files)} file{'s' * (len(files) != 1)} ({_size(sum(one.size for one in files))})"


def _size(size: int) -> str:
    return format_size(size) if size >= 1024 else f"{size}B"


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)
