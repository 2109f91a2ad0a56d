"""What a provider keeps of ended runs, and what it may remove early."""

import time
from contextlib import closing

import pytest

from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.health.disk_gc import evict_results
from gpuyard_provider.storage.journal import Journal
from gpuyard_provider.storage.run_files import RunFiles
from support.snapshots import run_of, task


@pytest.fixture
def evict(tmp_path):
    """Closes these runs an hour apart, each a client and the size of its result. Returns those that stay."""

    def kept():
        return sorted(int(folder.name[0]) for folder in (tmp_path / "runs").iterdir())

    def evict(runs, down_to=0, **options):
        with closing(Journal(tmp_path)) as journal:
            for index, (client, size) in enumerate(runs):
                journal.runs.add(run := run_of(task(index, 0, client=client), ending=Ending(Reason.FINISHED)))
                journal.runs.close(run.key, time.time() - (len(runs) - index) * 3600)
                (files := RunFiles.of(tmp_path, run.key)).say("done")
                if size:
                    files.result.write_bytes(bytes(size * 1000))
            evict_results(tmp_path, journal.runs, 10_000, lambda: len(kept()) > down_to, **options)
        return kept()

    return evict


def test_a_disk_that_stays_low_costs_no_client_what_it_was_promised(evict):
    assert evict([("a", 5), ("b", 4), ("b", 4), ("b", 4), ("b", 4), ("a", 5)]) == [0, 2, 3, 4, 5]


def test_the_newest_result_stays_at_any_size_even_after_a_job_that_left_nothing(evict):
    assert evict([("a", 1), ("a", 99), ("a", 99), ("a", 0)]) == [0, 2, 3]


@pytest.mark.parametrize("options", [{"down_to": 3}, {"older_than": 3.5 * 3600}])
def test_of_what_was_not_promised_only_as_much_goes_as_must_and_the_oldest_first(evict, options):
    assert evict([("a", 99)] * 4, **options) == [1, 2, 3]
