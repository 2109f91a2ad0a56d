"""The log of a command that runs as a service, on standard error."""

import json
import logging
from datetime import UTC, datetime

from gpuyard_protocol.model.text import printable

_EXTRA_FIELDS = ("task", "cluster", "reason", "cause", "check")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that a line feed in a stranger's text cannot pass for a line of ours.
        return printable(super().format(record)).replace("\n", "\n    ")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": moment, "level": record.levelname.lower(), "message": super().format(record)}
        return json.dumps(
            fields | {name: getattr(record, name) for name in _EXTRA_FIELDS if hasattr(record, name)}
        )


def start_service_log(*, as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Json() if as_json else _Text("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    )
    # Libraries stay at WARNING: httpx would log each RPC URL, with its key.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("gpuyard_provider", "gpuyard_stats"):
        logging.getLogger(package).setLevel(logging.INFO)
