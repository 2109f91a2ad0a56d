"""Where /data waits, on the daemon's disk, between a run's data pod and its train pods."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.types import Reason
from gpuyard_provider.host.disks import free_space, largest_in_transit
from gpuyard_provider.model.run import RunError
from gpuyard_provider.model.runtime import EngineError
from gpuyard_provider.runtime.pack import check_end

_LEFT_FREE = 2**28


@dataclass(frozen=True)
class DataStaging:
    folder: Path

    def find(self, run: str) -> Path | None:
        return path if (path := self.folder / f"{run}.tar").exists() else None

    def runs(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*")}

    def keep(self, run: str, archive: Iterable[bytes], limit: int) -> None:
        """As it is, with its links. Only a pod ever unpacks it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        limit = min(limit, largest_in_transit(self.folder))
        with (draft := self.folder / f"{run}.draft").open("wb") as file:
            for chunk in archive:
                if file.tell() > limit:
                    raise RunError(
                        Reason.JOB_FAILED, Cause.DISK_FULL, "/data is larger than the job's share of the disk"
                    )
                if (free_space(self.folder) or 0) < _LEFT_FREE:
                    raise RunError(
                        Reason.PROVIDER_FAILED, Cause.HOST_DISK_FULL, "the provider has no room for /data"
                    )
                file.write(chunk)
            file.flush()
            os.fsync(file.fileno())
        try:
            check_end(draft)
        except ResultError:
            raise EngineError("Kubernetes gave only a part of /data.") from None
        draft.replace(draft.with_suffix(".tar"))

    def drop(self, run: str) -> None:
        for path in self.folder.glob(f"{run}.*"):
            path.unlink(missing_ok=True)
