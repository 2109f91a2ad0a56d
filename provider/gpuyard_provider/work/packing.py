"""The pack phase: from a stopped container's /output to the result on this machine's disk."""

import os
from collections.abc import Callable, Iterable

from gpuyard_protocol.errors import ResultError
from gpuyard_protocol.model.types import Reason
from gpuyard_protocol.wire.archive import TooLargeError, repack
from gpuyard_provider.run_files import RunFiles
from gpuyard_provider.runs import RunError


def pack(output: Iterable[bytes], files: RunFiles, limit: int, spare_disk: Callable[[], int]) -> None:
    """A sparse file takes no disk until it is read, so the limit holds here too."""
    given, draft = files.folder / "output.tar", files.folder / "draft.tar"
    try:
        with given.open("wb") as file:
            for chunk in output:
                if file.tell() > limit:
                    raise TooLargeError(limit)
                if file.tell() > spare_disk():  # The draft will take as much again.
                    raise RunError(
                        Reason.PROVIDER_FAILED, "host_disk_full", "the provider has no room for the result"
                    )
                file.write(chunk)
        left_out = repack(given, draft, limit)
        with draft.open("rb") as packed:
            os.fsync(packed.fileno())
        draft.replace(files.result)
    except ResultError as error:
        cause = "disk_full" if isinstance(error, TooLargeError) else "too_many_files"
        raise RunError(Reason.JOB_FAILED, cause, str(error)) from None
    finally:
        given.unlink(missing_ok=True)
        draft.unlink(missing_ok=True)
    if left_out:
        names = ", ".join(name[:80] for name in left_out[:5])
        files.say(f"left {len(left_out)} links, special files or overlong names out of the result: {names}")
