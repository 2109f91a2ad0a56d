"""A pull that is slow, breaks or stalls."""

import threading
import time

import pytest

from gpuyard_protocol.model.images import parse_image
from gpuyard_provider.model.run import RunError
from gpuyard_provider.runtime import pull
from gpuyard_provider.runtime.errors import pull_failure


class Registry:
    """Gives each pull the next of these courses: some progress, and then perhaps a failure or a stall."""

    def __init__(self, *courses):
        self.courses = list(courses)

    def pull(self, image, login):
        for step in self.courses.pop(0):
            if isinstance(step, str):
                raise pull_failure(image, step)
            time.sleep(step)
            yield 2**20


def pulled(registry, lines):
    pull.pull_image(registry, parse_image("a.example/b"), lines.append, threading.Event())


def test_a_pull_may_be_slow_or_break_once_but_not_stall_or_be_limited(monkeypatch):
    for name, value in (("STALL_SECONDS", 1), ("PROGRESS_SECONDS", 0), ("_PAUSES", (0, 0))):
        monkeypatch.setattr(pull, name, value)
    pulled(Registry([0, "unexpected EOF"], [0.05] * 26), lines := [])
    assert "pulled 1MB so far" in lines
    for course, cause in (([0, 60], "pull_stalled"), (["toomanyrequests: slow down"], "pull_rate_limited")):
        with pytest.raises(RunError) as caught:
            pulled(Registry(course), lines)
        assert (caught.value.ending.reason.label, caught.value.ending.cause) == ("provider_failed", cause)
