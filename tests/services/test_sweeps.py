"""Sweeps and replicas: one command, many jobs."""

import csv
import json
import signal
from collections import Counter

import pytest

from gpuyard._io.gateway_probe import GatewayProber
from gpuyard_protocol.model.events import TaskSubmitted
from support.commands import start_command
from support.files import write_files
from support.waiting import eventually
from support.yard import HOLD, reaches

JOB_FILE = """\
name: tune
gpu: cpu
image: {image}
data: sets
command: |
  echo "{{\\"lr\\": $LR, \\"base\\": $(cat /data/base), \\"note\\": \\"=1+1\\"}}" > /output/metrics.json
"""


def write_sweep(yard, folder, rows, more=""):
    table = "lr;seed\r\n" + "".join(f"0,{row:04}1;{row}\r\n" for row in range(rows))
    job = JOB_FILE.format(image=yard.engine.images["shell"]) + more
    write_files(folder, {"job.yaml": job, "params.csv": table.encode("utf-8-sig"), "sets/base": "7"})


@pytest.mark.long
def test_a_sweep_that_is_interrupted_twice_runs_each_row_once(yard, cli, bucket, tmp_path):
    rows = 200
    daemons, reader = [yard.add_daemon(clusters=2) for _ in range(2)], yard.chain.reader
    write_sweep(yard, tmp_path, rows, f"bucket: s3://{bucket}\nretries: 0\n")
    arguments = ["sweep", "job.yaml", "params.csv", "--yes", "--max-parallel", rows // 4]

    # The first dies with a batch that it has sent, and that is still not mined when the second starts.
    rpc = yard.chain.node.rpc
    rpc.request("evm_setAutomine", False)
    try:
        with start_command(*arguments, env=yard.client_env, cwd=tmp_path) as first:
            eventually(lambda: int(rpc.request("txpool_status")["pending"], 16) or first.poll())
            first.kill()
        second = start_command(*arguments, env=yard.client_env, cwd=tmp_path)
        eventually(lambda: int(rpc.request("txpool_status")["pending"], 16) > 1 or second.poll())
    finally:
        rpc.request("evm_setAutomine", True)
        rpc.request("evm_mine")
    assert reader.task_count() > 0
    with second:
        eventually(lambda: reader.task_count() > rows // 2 or second.poll(), 600)
        second.send_signal(signal.SIGINT)
        assert "The same command continues" in second.communicate()[1]
    assert reader.task_count() < rows

    done = cli(*arguments, "--json")
    assert done.code == 0, done.err
    assert len(yard.events(TaskSubmitted)) == len({row["job"] for row in done.json["rows"]}) == rows
    for row, shown in enumerate(done.json["rows"]):
        stored = json.loads((tmp_path / f"sweep-tune/row-{row + 1:03}/metrics.json").read_text())
        assert stored == shown["metrics"] == {"lr": float(f"0.{row:04}1"), "base": 7, "note": "=1+1"}
    with (tmp_path / "sweep-tune/summary.csv").open(newline="") as summary:
        assert Counter((row["status"], row["note"]) for row in csv.DictReader(summary)) == {
            ("finished", "'=1+1"): rows
        }
    for daemon in daemons:
        assert (
            sum(log.read_text().count("downloading the data") for log in daemon.state.glob("runs/*/log")) == 1
        )

    assert (cli(*arguments).code, reader.task_count()) == (0, rows)


def test_a_sweep_is_shown_fetched_and_cancelled_by_its_name(yard, cli, tmp_path):
    daemon = yard.add_daemon()
    write_sweep(yard, tmp_path, 2)
    quote = cli("sweep", "job.yaml", "params.csv", "--dry-run", "--json").json
    assert (quote["jobs"], quote["files"]["data"]["sent"]) == (2, [{"path": "base", "size": 1}])
    assert cli("sweep", "job.yaml", "params.csv").code == 0
    assert (cli("fetch", "tune", ".").code, (tmp_path / ".gitignore").exists()) == (2, False)
    assert cli("fetch", "tune", "copy").code == 0
    assert (tmp_path / "copy/summary.csv").read_text() == (tmp_path / "sweep-tune/summary.csv").read_text()

    daemon.stop()
    write_sweep(yard, tmp_path, 4, "env: {X: 1}\n")
    assert "began with another `env`" in cli("sweep", "job.yaml", "params.csv").err
    write_sweep(yard, tmp_path, 4, "public: yes\n")
    assert "anyone can read" in cli("sweep", "job.yaml", "params.csv").err
    write_sweep(yard, tmp_path, 4)
    with start_command("sweep", "job.yaml", "params.csv", env=yard.client_env, cwd=tmp_path) as running:
        eventually(lambda: yard.chain.reader.task_count() == 4)
        assert cli("cancel", "tune").code == 0
        assert "was cancelled" in running.communicate(timeout=60)[1]
    reasons = [row["reason"] for row in cli("status", "tune", "--json").json["rows"]]
    assert reasons == ["finished", "finished", "cancelled", "cancelled"]


def test_later_rows_may_go_to_a_new_provider_unless_it_would_read_secrets(yard):
    first, added = yard.add_daemon(), []
    settings = {"gpu": "cpu", "image": yard.engine.images["shell"], "command": "true"}
    plain = yard.market.sweep(settings, [{"A": 1}], name="plain")
    secret = yard.market.sweep(settings | {"secrets": {"KEY": "hush"}}, [{"A": 1}], name="secret")

    def once_both_are_agreed_to(_quote):
        added.append(yard.add_daemon())

    secret.submit(confirm=lambda _quote: plain.submit(confirm=once_both_are_agreed_to))
    [second] = added
    allowed = [set(event.allowed_providers) for event in yard.events(TaskSubmitted)]
    assert allowed == [{first.address, second.address}, {first.address}]


@pytest.mark.long
def test_of_three_replicas_the_altered_one_is_named(yard, cli, podman, tmp_path):
    daemons = [yard.add_daemon(), yard.add_daemon(), yard.add_daemon(jobs={"engine": podman.host})]
    flags = ["--gpu", "cpu", "--image", yard.engine.images["shell"], "--replicas", 3, "--json", "--command"]
    done = cli("run", *flags, "cd /output; mkdir d; for n in $(seq 9 | shuf); do echo $n > d/$n; done")
    assert done.code == 0, done.err
    assert {replica["provider"] for replica in done.json["replicas"]} == {
        daemon.address for daemon in daemons
    }
    assert {replica["result_digest"] for replica in done.json["replicas"]} == {done.json["result_digest"]}

    def differing(job):
        done = cli("compare", job, f"agreed-{job}", "--json")
        [named] = [
            replica["provider"] for replica in done.json["replicas"] if replica["verdict"] == "differs"
        ]
        assert (done.code, f"from provider {named}, differs" in done.err) == (1, True)
        return named

    # One serves other bytes than it put on chain.
    [task] = [
        replica["task"] for replica in done.json["replicas"] if replica["provider"] == daemons[1].address
    ]
    result = daemons[1].result_of(task)
    result.write_bytes(result.read_bytes().replace(b"5\n", b"6\n"))
    assert differing(0) == daemons[1].address

    # One tampers with the job, and puts the digest of that on chain.
    replicas = cli("run", *flags[:-1], "--detach", "--command", f"echo 1 > /output/x; {HOLD}").json[
        "replicas"
    ]
    for replica in replicas:
        reaches(yard.market.job(replica["job"]), "training")
    eventually(lambda: len(yard.containers(status="running")) == 2)
    yard.release()
    [container] = eventually(lambda: podman.api.containers())
    podman.api.exec_start(
        podman.api.exec_create(container, ["sh", "-c", "sleep 1; echo 2 > /output/x; touch /go"])
    )
    assert differing(3) == daemons[2].address
    assert (tmp_path / "agreed-3/x").read_text() == "1\n"
    eventually(lambda: not podman.api.containers(all=True))


def test_a_sweep_outlasts_gateways_that_fall_silent_for_a_while(yard, cli, tmp_path, monkeypatch, caplog):
    yard.add_daemon()
    write_sweep(yard, tmp_path, 2)
    is_silent = iter([False, False, True, True])
    monkeypatch.setattr(
        GatewayProber, "unreachable", lambda _, asked: set(asked if asked and next(is_silent, False) else ())
    )
    done = cli("sweep", "job.yaml", "params.csv", "--yes", "--max-parallel", 1)
    assert (done.code, caplog.text.count("wait for a provider"), yard.chain.reader.task_count()) == (0, 1, 2)
