"""What an ended run could not put in its client's bucket is tried again for as long as it is kept."""

import logging
import threading
from contextlib import closing, suppress

from gpuyard_provider.model.run import Run, RunError
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.transfer.bucket import Bucket
from gpuyard_provider.transfer.bucket_uploader import UNDELIVERED
from gpuyard_provider.transfer.http import Web
from gpuyard_provider.worker.context import Workshop

log = logging.getLogger(__name__)


def redeliver(shop: Workshop) -> None:
    for marker in sorted(shop.state.glob(f"runs/*/{UNDELIVERED}")):
        with suppress(IndexError, RunError, OSError):  # It may be evicted meanwhile.
            if (run := shop.journal.run(marker.parent.name)).ending:
                _deliver(shop, run)
                marker.unlink()
                log.info("Task %d: its files are now in its bucket.", run.task, extra={"task": run.task})


def _deliver(shop: Workshop, run: Run) -> None:
    files, at_once = RunFiles.of(shop.state, run.key), threading.Event()
    at_once.set()  # One bucket that is down must not hold up the others.
    url = shop.read_brief((run.spec or "").encode(), run).sealed.manifest_url
    with closing(Web(shop.jobs, at_once)) as web:
        bucket = Bucket(web, url or "", run.attempt)
        if files.result.exists():
            bucket.put_result(files.result)
        if files.checkpoint.exists():
            bucket.put_checkpoint(files.checkpoint)
        bucket.put_log(files.log, 0, files.log_size())
