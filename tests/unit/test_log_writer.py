import random
import re
from contextlib import suppress
from unittest.mock import patch

import pytest

from gpuyard_provider.model.runtime import EngineError, Omitted, Stderr
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.worker.logs import writer
from gpuyard_provider.worker.logs.masking import masked

BEFORE = b"gpuyard: running the train image\n"


@pytest.fixture
def files(tmp_path):
    (files := RunFiles(tmp_path)).log.write_bytes(BEFORE)
    return files


def write(files, *chunks, limit=2**20, breaks=False):
    def output():
        yield from chunks
        if breaks:
            raise EngineError("It does not answer.")

    with suppress(EngineError):
        writer.write_log(files, len(BEFORE), limit, output())
    return files.log.read_bytes().removeprefix(BEFORE)


def shuffled(rng, streams):
    """The streams in chunks of any size, and in any order with each other."""
    left = dict(streams)
    while left:
        kind, size = rng.choice(list(left)), rng.randint(1, 60)
        yield kind(left[kind][:size])
        left = {
            stream: rest for stream, text in left.items() if (rest := text[size:] if stream is kind else text)
        }


def write_with_kills(files, rng, streams, limit):
    """Each daemon but the last is killed in the middle of a write."""
    append, before = writer._Writer._append, b""
    for chance in (0.2, 0.1, 0.1, 0.03, 0.03, 0):

        def killed(writer, text, chance=chance):
            if rng.random() < chance or (chance and b"left out" in text):
                append(writer, text[: rng.randint(0, len(text))])
                raise EngineError("Killed.")
            append(writer, text)

        with patch.object(writer._Writer, "_append", killed):
            log = write(files, *shuffled(rng, streams), limit=limit)
        assert log.startswith(before)
        before = log
    return log


@pytest.mark.parametrize("seed", range(20))
def test_each_byte_is_written_once_whenever_the_daemon_dies(files, seed):
    rng = random.Random(seed)
    out, err = bytes(rng.choices(b"ab\n", k=900)), bytes(rng.choices(b"XY\r", k=900))
    log = write_with_kills(files, rng, {bytes: out, Stderr: err}, 2**20)
    assert (log.translate(None, b"XY\r"), log.translate(None, b"ab\n")) == (out, err)


@pytest.mark.parametrize("seed", range(20))
def test_a_full_log_accounts_for_each_byte_whenever_the_daemon_dies(files, seed):
    out = b"".join(b"%d\n" % number for number in range(1000))
    log = write_with_kills(files, random.Random(seed), {bytes: out}, 4000)
    pattern = (
        rb"(.*)\ngpuyard: the log is at [^\n]*\ngpuyard: left out (?:at least )?([0-9,]+) bytes[^\n]*\n(.*)"
    )
    start, count, end = re.fullmatch(pattern, log, re.DOTALL).groups()
    assert out.startswith(start) and out.endswith(b"\n" + end) and len(start) > 300 and len(end) > 400
    assert len(out) - len(start) - len(end) - int(count.replace(b",", b"")) in (0, 1)


def test_a_log_just_over_its_start_loses_nothing(files):
    lines = [b"%099d\n" % number for number in range(60)]
    log = write(files, *lines, limit=8000)
    assert log.count(b"gpuyard: the log is at") == 1
    assert [line for line in log.splitlines(True) if line[:1] == b"0"] == lines
    assert b"left out" not in log


def test_what_a_runtime_omits_is_counted_and_cuts_no_secret_open(files):
    log = write(files, *masked([b"a\nhunt", Omitted(1000), b"x\nz\n"], ["hunter2"]))
    assert log.startswith(b"a\n****\ngpuyard: the log is at")
    assert log.endswith(b"left out 1,002 bytes of output here\nz\n")


def test_a_secret_is_masked_with_the_other_stream_in_its_middle(files):
    assert write(files, *masked([b"hun", Stderr(b"!"), b"ter2"], ["hunter2"])) == b"!*******"


def test_a_line_that_the_engine_lost_in_a_restart_costs_no_other(files):
    write(files, b"one\n\r10%", breaks=True)
    write(files, b"one\n\r1", b"1%\ntwo\n", breaks=True)
    assert write(files, b"one\n\r11%\ntwo\nthree\n") == b"one\n\r10%\r11%\ntwo\nthree\n"


def test_a_start_that_the_engine_has_dropped_is_noted_once(files):
    write(files, b"1\n2\n", breaks=True)
    write(files, b"100\n", breaks=True)
    gap = b"gpuyard: the provider's engine has lost some output here\n"
    assert write(files, b"100\n101\n") == b"1\n2\n" + gap + b"100\n101\n"


def test_a_log_with_no_index_has_both_streams_in_the_engines_order(files):
    files.log.write_bytes(BEFORE + b"a\nB\nc")
    write(files, b"a\n", Stderr(b"B\n"), b"c\n", Stderr(b"D\n"), breaks=True)
    assert write(files, b"a\n", Stderr(b"B\n"), b"c\n", Stderr(b"D\n"), b"e\n") == b"a\nB\nc\nD\ne\n"


def test_a_finished_copy_is_not_made_again_after_the_daemons_own_line(files):
    write(files, b"a")
    files.say("finished")
    assert write(files, b"a") == b"a\ngpuyard: finished\n"
