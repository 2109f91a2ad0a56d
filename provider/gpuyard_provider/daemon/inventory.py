"""Which runs have containers or volumes in the engine, so that the plan can remove those of no task."""

import logging
import threading
from contextlib import suppress

from gpuyard_protocol.errors import Error
from gpuyard_provider.model.runtime import EngineError, Runtime

log = logging.getLogger(__name__)

POLL_SECONDS = 5


class ContainerInventory:
    def __init__(self, runtime: Runtime, probe_keys: tuple[str, ...]) -> None:
        self._runtime = runtime
        self._probe_keys = probe_keys
        self._keys: frozenset[str] = frozenset()
        self._lock = threading.Lock()

    @property
    def keys(self) -> frozenset[str]:
        return self._keys

    def add(self, *keys: str) -> None:
        with self._lock:
            self._keys = self._keys.union(keys)

    def discard(self, key: str) -> None:
        with self._lock:
            self._keys -= {key}

    def poll(self) -> None:
        with suppress(EngineError):
            self.add(*(key for key in self._runtime.runs() if not key.startswith(self._probe_keys)))

    def clear_engine(self) -> None:
        """Removes all that is ours, with the probes and the firewall rules. No job may be running."""
        try:
            for key in self._runtime.runs():
                self._runtime.remove(key)
            self._runtime.release()
        except Error as error:
            log.warning("Containers or firewall rules may be left until the next start. %s", error)
