"""The commands that stay with a job, as a terminal and a shell meet them."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from support.commands import path_with_our_programs, start_command
from support.files import write_files
from support.screen import rows_of
from support.torch_image import push_torch_image
from support.waiting import eventually
from support.yard import HOLD


def test_following_a_log_loses_and_repeats_no_line_when_the_daemon_restarts(yard):
    daemon = yard.add_daemon()
    job = yard.submit(f"for n in $(seq 300); do echo $n; sleep 0.02; done; {HOLD}; seq 301 600")
    numbers = []
    with start_command("logs", "-f", job.id, env=yard.client_env) as following:
        for line in map(str.strip, following.stdout):
            numbers += [int(line)] if line.isdigit() else []
            if line == "20":
                daemon.kill()
                daemon.start()
            elif line == "300":
                daemon.stop()
                yard.release()
                daemon.start()
    assert (following.returncode, numbers) == (0, list(range(1, 601)))


def printed_by(job):
    assert job.wait(300).status == "finished"
    return [line for line in job.logs() if not line.startswith("gpuyard: ")]


@pytest.mark.long
def test_a_long_log_has_every_line_once(yard):
    yard.add_daemon(clusters=2)
    counting = yard.submit("seq 5000000")
    line = "<" * 989
    inflating = yard.submit(f"for n in $(seq 60000); do echo $n'{line}'; done; sleep 8")
    assert printed_by(counting) == list(map(str, range(1, 5000001)))
    assert printed_by(inflating) == [f"{number}{line}" for number in range(1, 60001)]


def test_print_and_a_bar_show_while_the_job_runs_and_a_kill_repeats_nothing(yard):
    daemon = yard.add_daemon()
    program = (
        "import os, sys, time\ndef hold(flag):\n  while not os.path.exists(flag): time.sleep(0.1)\n"
        "print('plain'); hold('/bar'); sys.stderr.write('\\r10%\\r20%'); hold('/go')\n"
        "sys.stderr.write('\\r30%\\n'); time.sleep(1); print(os.environ['KEY'])"
    )
    job = yard.submit(
        ["python", "-c", program],
        image=yard.engine.images["train"],
        secrets={"KEY": "hunter2"},
        providers=[daemon.address],
    )
    eventually(lambda: job.status().status == "training" and "plain" in job.logs())
    yard.release("/bar")  # Only now, as an engine keeps no order between the two streams.
    eventually(lambda: "10%" in job.logs())
    daemon.kill()
    yard.release()
    daemon.start()
    assert sorted(filter(None, printed_by(job))) == ["*******", "10%", "20%", "30%", "plain"]


def read_terminal(screen, until=None):
    drawn = b""
    with suppress(OSError):
        while not (until and until in drawn) and (chunk := os.read(screen, 4096)):
            drawn += chunk
    return drawn


def test_a_bar_moves_on_one_line_of_a_terminal(yard):
    yard.add_daemon()
    job = yard.submit(rf"printf '\033]0;title\a\033[32mgreen\033[0m\n\r10%%'; {HOLD}; printf '\r99%%'")
    screen, terminal = pty.openpty()
    with start_command("logs", "-f", job.id, env=yard.client_env | {"TERM": "xterm"}, stdout=terminal):
        os.close(terminal)
        drawn = read_terminal(screen, b"10%")
        yard.release()
        drawn += read_terminal(screen)
    os.close(screen)
    assert [row for row in rows_of(drawn.decode(), 80) if "%" in row] == ["99%"]
    assert (b"\x1b[32mgreen" in drawn, b"title" in drawn) == (True, False)


@pytest.mark.long
def test_torchrun_finds_its_own_host_with_no_network(yard):
    yard.add_daemon(machine={"memory": "3GB"})
    program = "import torch.distributed as d; d.init_process_group('gloo'); d.barrier()"
    program += "; print('rank', d.get_rank())"
    job = yard.submit(
        f'echo "{program}" > /tmp/a.py; python -m torch.distributed.run --nproc-per-node 2 /tmp/a.py',
        image=push_torch_image(yard.engine.registry),
    )
    assert "".join(printed_by(job)).count("rank") >= 2


@pytest.mark.long
def test_a_terminal_gets_progress_bars_and_its_cursor_back(yard, tmp_path):
    yard.add_daemon()
    write_files(tmp_path, {"sets/x": bytes(2**20)})
    flags = [
        "--gpu",
        "cpu",
        "--image",
        yard.engine.images["shell"],
        "--data",
        "sets",
        "--",
        "cp",
        "/data/x",
        "/output",
    ]
    screen, terminal = pty.openpty()
    env = yard.client_env | {"TERM": "xterm"}
    with start_command("run", *flags, env=env, cwd=tmp_path, stdout=terminal, stderr=terminal) as running:
        os.close(terminal)
        drawn = read_terminal(screen)
    os.close(screen)
    assert running.returncode == 0, drawn
    assert all(label in drawn for label in (b"Packing the data", b"Sending the data", b"Fetching the result"))
    assert drawn.rindex(b"\x1b[?25h") > drawn.rindex(b"\x1b[?25l")


def test_bash_completes_commands_and_flags():
    script = """
    eval "$(gpuyard --show-completion)"
    complete_line() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _gpuyard_completion gpuyard; echo "${COMPREPLY[@]}"; }
    complete_line gpuyard sw; complete_line gpuyard run --workd; complete_line gpuyard provider doc
    """
    env = os.environ | {"PATH": path_with_our_programs()}
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["sweep", "--workdir", "doctor"]
