"""Submitting a sweep's rows, each exactly once."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuyard._request.fields import about
from gpuyard._request.request import JobRequest, Need, check_request, check_size
from gpuyard._request.sources import absolute
from gpuyard._session import Session
from gpuyard._submit.inputs import Supplies
from gpuyard._submit.quote import Prepared, prepare
from gpuyard._submit.submit import BATCH_ORDERS, submit
from gpuyard._sweep.matching import with_keys
from gpuyard._sweep.params import Row
from gpuyard._sweep.state import Facts
from gpuyard._sweep.sweep import Sweep
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.spec import build_spec

_KEPT_SECONDS = 30 * 86400
_REORG_MARGIN = 64
_SIGNING = re.compile(
    r"[?&](x-amz-[\w-]+|x-goog-[\w-]+|AWSAccessKeyId|signature|expires|token|sig|s[etv])=[^&]*", re.I
)
# A change of any other would make later rows a different experiment.
_WHAT_RUNS = ("image", "shell", "setup", "entrypoint", "command", "data_image", "data_command", "env")


class Launch:
    """Making one sends nothing. `sample` shows what each row would be."""

    def __init__(
        self,
        session: Session,
        sweep: Sweep,
        supplies: Supplies,
        request: JobRequest,
        rows: Sequence[Row],
        source: Path,
    ) -> None:
        self._session, self._sweep, self._supplies = session, sweep, supplies
        self._rows = with_keys(rows, entries := sweep.record.entries())
        submitted = {one.key for one in entries if one.job is not None}
        self.pending = [key for key in self._rows if key not in submitted]
        self.continues = bool(submitted)
        settings = _what_runs(request)
        before = sweep.record.facts if submitted else None
        if before:
            # An older record lacks the newer keys.
            for key in (
                key for key in settings if (settings[key] or None) != (before.settings.get(key) or None)
            ):
                raise InputError(
                    f"The sweep {sweep.name} began with another `{key}`. Start a new one with --name."
                )
            supplies.images = before.images
            supplies.fixed = {key.partition(" ")[0]: one for key, one in before.archives.items()}
        need = check_request(request, session.reader.rules, session.reader.currency)
        with about("replicas"):
            if need.replicas > 1:
                raise InputError("A sweep has no replicas. Repeat a row to run it twice.")
        self._facts = before or Facts(settings=settings, images={}, archives={})
        self._need = supplies.supplied(need) if self.pending else need
        for key in self.pending:
            try:
                self._need_of(key)
            except InputError as error:
                raise InputError(f"{source}, line {self._rows[key].line}: {error}") from None
        first = [self._need_of(key) for key in self.pending[:1]]
        self.sample: Prepared | None = prepare(session, first, supplies)[0] if first else None

    @property
    def sends_files(self) -> bool:
        return bool(self._need.spec.uploads) and not self._need.has_bucket

    def begin(self) -> None:
        """From now on, no row can cost more than the sample, or show its secrets to other providers."""
        supplies, stash = self._supplies, self._session.stash
        inputs = {"code": self._need.spec.code, "data": self._need.spec.data}
        archives = supplies.fixed or {
            key: one for key, one in inputs.items() if one and one.kind == "archive"
        }
        facts = self._facts.model_copy(update={"images": supplies.images, "archives": archives})
        if self.sample:
            [order] = self.sample.orders
            providers = self._need.providers or self.sample.proposed
            self._need = replace(self._need, max_price=order.terms.max_price, providers=providers)
            digests = [one.digest for one in archives.values()]
            if not all(map(stash.find, digests)):
                raise InputError(
                    "The files that this sweep began with are gone. Start a new one with --name."
                )
            stash.hold(self._holder, digests, _KEPT_SECONDS)
        self._sweep.record.begin(facts, self._rows)

    def submit(self, most: int) -> None:
        session, record = self._session, self._sweep.record
        self._need = self._supplies.supplied(self._need)
        keys = self.pending[: min(most, BATCH_ORDERS)]
        jobs = prepare(session, [self._need_of(key) for key in keys], self._supplies)
        record.unsure_since = max(session.node.block().number - _REORG_MARGIN, 0)
        for key, job in zip(keys, submit(session, jobs, self._supplies), strict=True):
            record.note_job(key, job)
        record.unsure_since = None
        del self.pending[: len(keys)]

    @property
    def _holder(self) -> str:
        return f"sweep-{self._facts.token}"

    def _need_of(self, key: str) -> Need:
        base, row = self._need.spec, self._rows[key]
        own = {
            "name": self._sweep.name,
            "env": base.env | row.env(base.env),
            "tag": f"{self._facts.token}-{key}",
        }
        spec = build_spec(**dict(base) | own)
        for name in spec.env.keys() & self._need.sources.secrets.keys():
            raise InputError(f"{name} is both a column and a secret. Keep one.")
        check_size(need := replace(self._need, spec=spec))
        return need


def _what_runs(request: JobRequest) -> dict[str, Any]:
    settings = {key: request.get(key) for key in (*_WHAT_RUNS, "include")}
    for key in ("workdir", "data"):  # By digest, as a URL may be a secret.
        place = str(request.get(key) or "")
        place = _SIGNING.sub("", place) if "://" in place or not place else str(absolute(place))
        settings[key] = hashlib.sha256(os.fsencode(place)).hexdigest()
    return dict(json.loads(json.dumps(settings)))
