"""Sends a run's log, checkpoints and result to its client's bucket."""

import logging
import threading
import time
from contextlib import suppress

from gpuyard_protocol.wire.bucket import log_segment
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.model.run import RunError
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.transfer.bucket import Bucket
from gpuyard_provider.transfer.http import HttpClient
from gpuyard_provider.util.threads import in_background

log = logging.getLogger(__name__)

UNDELIVERED = "undelivered"
_LOG_SECONDS = 2
_LOG_BYTES_PER_SECOND = 200_000  # A segment is sent whole each time, so a long one is sent less often.


def note_undelivered(files: RunFiles) -> None:
    """Has the run's files sent again after its end."""
    with suppress(OSError):
        (files.folder / UNDELIVERED).touch()


class BucketUploader:
    def __init__(self, jobs: JobsConfig, manifest_url: str, attempt: int, files: RunFiles) -> None:
        self._files = files
        self._ended = threading.Event()
        self._log_http, self._http = HttpClient(jobs, self._ended), HttpClient(jobs, self._ended)
        self._log_bucket = Bucket(self._log_http, manifest_url, attempt)
        self.bucket = Bucket(self._http, manifest_url, attempt)
        self._sent = 0
        self._is_failing = False
        self._following = in_background(self._follow_log, "upload log")

    def close(self) -> None:
        """Returns when the log's last line is in the bucket, or cannot be put there."""
        self._ended.set()
        self._following.result()
        self._log_http.close()
        self._http.close()

    def _follow_log(self) -> None:
        pause = 0.5
        while not self._ended.wait(pause):
            self._send_log()
            pause = max((self._sent - log_segment(self._sent)[1].start) / _LOG_BYTES_PER_SECOND, _LOG_SECONDS)
        for pause in (0, 0.5, 2):
            time.sleep(pause)
            if self._send_log():
                return
        note_undelivered(self._files)

    def _send_log(self) -> bool:
        try:
            self._log_bucket.put_log(self._files.log, self._sent, size := self._files.log_size())
        except (RunError, OSError) as error:
            if not self._is_failing:
                log.warning(
                    "Run %s: its log is not in its bucket, as %s. Trying again.",
                    self._files.folder.name,
                    error,
                )
            self._is_failing = True
            return False
        self._sent, self._is_failing = size, False
        return True
