"""Today's programs take over from those of bdf50ba, and share a market with them."""

import csv
import hashlib
import signal

import httpx
import pytest

from gpuyard_devnet.market import start_stats
from gpuyard_protocol.model.events import TaskAssigned, TaskEnded
from support import commands
from support.files import write_files
from support.released import Release, use_market
from support.waiting import eventually
from support.yard import HOLD, Yard, key_of, reaches

pytestmark = pytest.mark.long

COIN, STAKE, PRICE, SECRET = 10**18, 10**16, 1_000_003, "correct-horse"
PROOF = 'printf %s "$TOKEN" | sha256sum > /output/proof'
RUNNING = f"""
say() {{
  for n in $(seq 3000); do echo "$1 out $n ü"; echo "$1 err $n" >&2; done
  echo "$1 $TOKEN"
}}
say before
until [ -e /between ]; do sleep 0.1; done; say between; touch /said
{HOLD}; say after; {PROOF}
"""
SWEEP = """\
name: tune
gpu: cpu
image: {image}
workdir: code
command: |
  if [ "$SEED" = 2 ]; then {hold}; fi
  echo "{{\\"lr\\": $LR, \\"base\\": $(cat base)}}" > /output/metrics.json
"""
PARAMS = "lr,seed\n1e-4,1\n3.10,2\n1e-4,1\n0.50,007\n"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("released"))


@pytest.fixture
def yard(released, chain, shared_engine, tmp_path, monkeypatch):
    """On a market that the release deployed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", SECRET)
    env = commands.settings(chain.rpc, "", key_of(chain.deployer)) | old_home(tmp_path)
    use_market(chain, released.run("deploy", "--yes", "--json", env=env).json["scheduler"])
    yard = Yard(chain, shared_engine, tmp_path / "yard")
    yield yard
    yard.close()


def old_home(tmp_path):
    """The release refuses records that today's code has opened, as the fixtures do."""
    return {"GPUYARD_HOME": str(tmp_path / "old home")}


def run_flags(yard, name, command):
    return [
        "--gpu",
        "cpu",
        "--image",
        yard.engine.images["shell"],
        "--yes",
        "--name",
        name,
        "--command",
        command,
    ]


def has_proof(folder):
    return (folder / "proof").read_text().split()[0] == hashlib.sha256(SECRET.encode()).hexdigest()


def in_containers(yard, command):
    """Whether it succeeded in any of those that run."""
    api, codes = yard.engine.api, []
    for container in yard.containers(status="running"):
        api.exec_start(started := api.exec_create(container, command))
        codes.append(api.exec_inspect(started)["ExitCode"])
    return 0 in codes


def tasks_in_stats(yard):
    return {one["task"]: one for one in httpx.get(f"{yard.config.stats}/v1/tasks").json()["tasks"]}


def leave_work_behind(released, yard, bucket, tmp_path):
    """Job 0 has finished, 1 runs, 2 and 3 are half a sweep of which 3 runs, and 4 waits for its files."""
    env, reader = yard.client_env | old_home(tmp_path), yard.chain.reader
    sweep = SWEEP.format(image=yard.engine.images["shell"], hold=HOLD)
    write_files(tmp_path, {"job.yaml": sweep, "params.csv": PARAMS, "code/base": "7", "own/note": "stashed"})
    released.run("wallet", "deposit", "1", "--yes", env=env)
    released.run("run", *run_flags(yard, "finished", "echo done | tee /output/said"), "--detach", env=env)
    reaches(yard.market.job(0), "finished")
    sealed = ["--secret", "TOKEN", "--bucket", f"s3://{bucket}"]
    released.run("run", *run_flags(yard, "running", RUNNING), *sealed, "--detach", env=env)
    with released.start("sweep", "job.yaml", "params.csv", "--yes", "--max-parallel", 1, env=env) as sweeping:
        eventually(lambda: (tmp_path / "sweep-tune/row-001").exists() and reader.task_count() == 4)
        reaches(yard.market.job(3), "training")
        sweeping.kill()
    (tmp_path / "code/base").write_text("8")  # The sweep goes on with the code that it began with.
    flags = [*run_flags(yard, "queued", "cp note /output"), "--workdir", "own", "--detach"]
    with released.start("run", *flags, env=env) as queueing:
        assert any("Staying until it has its files" in line for line in queueing.stderr)
        queueing.send_signal(signal.SIGINT)
        queueing.communicate()
    (tmp_path / "own/note").unlink()
    eventually(lambda: "before err 3000" in released.run("logs", 1, env=env).out)


def test_a_market_in_mid_work_is_carried_on_with_nothing_lost(
    released, yard, cli, bucket, tmp_path, monkeypatch, caplog
):
    chain, reader = yard.chain, yard.chain.reader
    released.start_stats(yard)
    daemon = released.add_daemon(yard, clusters=2, price=PRICE)
    leave_work_behind(released, yard, bucket, tmp_path)
    counted = eventually(
        lambda: len(found := tasks_in_stats(yard)) == 5 and found[2]["phaseSeconds"] and found
    )
    assert [counted[task]["state"] for task in range(5)] == [
        "ended",
        "running",
        "ended",
        "running",
        "waiting",
    ]

    daemon.stop()
    yard.processes.stop("stats")
    in_containers(yard, ["touch", "/between"])
    eventually(lambda: in_containers(yard, ["test", "-e", "/said"]))
    start_stats(yard.processes, yard.config)
    daemon.start()
    monkeypatch.setenv("GPUYARD_HOME", old_home(tmp_path)["GPUYARD_HOME"])

    names = ["finished", "running", "tune", "tune", "queued"]
    assert [one["name"] for one in cli("jobs", "--json").json] == names[::-1]
    with commands.start_command("wait", 4, env=yard.client_env) as waiting:
        yard.release()
        _, complaints = waiting.communicate(timeout=180)
        assert waiting.returncode == 0, complaints
    answer = cli("sweep", "job.yaml", "params.csv", "--yes")
    assert (answer.code, "has submitted 2 of these 4 rows" in caplog.text) == (0, True), answer
    assert cli("wait", 1).code == 0
    assert [task.attempt for task in reader.tasks(range(reader.task_count()))] == [1] * 7

    log = cli("logs", 1).out.splitlines()
    parts = ("before", "between", "after")
    for stream, form in (("out", "{} out {} ü"), ("err", "{} err {}")):
        expected = [form.format(part, number) for part in parts for number in range(1, 3001)]
        assert [line for line in log if f" {stream} " in line] == expected
    assert [line for line in log if "*" in line] == [f"{part} {'*' * len(SECRET)}" for part in parts]
    assert "done" in cli("logs", 0).out.splitlines()
    assert [cli("fetch", job, f"out-{job}").code for job in (0, 1, 4)] == [0, 0, 0]
    assert (tmp_path / "out-0/said").read_text() == "done\n"
    assert has_proof(tmp_path / "out-1")
    assert (tmp_path / "out-4/note").read_text() == "stashed"
    with (tmp_path / "sweep-tune/summary.csv").open(newline="") as summary:
        rows = [(one["job"], one["lr"], one["metrics.lr"], one["base"]) for one in csv.DictReader(summary)]
    assert rows == [
        ("2", "1e-4", "0.0001", "7"),
        ("3", "3.10", "3.1", "7"),
        ("5", "1e-4", "0.0001", "7"),
        ("6", "0.50", "0.5", "7"),
    ]

    began = {one.task: one.time for one in yard.events(TaskAssigned)}
    pay = {one.task: PRICE * (one.time - began[one.task]) for one in yard.events(TaskEnded)}
    now = eventually(
        lambda: all(one["phaseSeconds"] for one in tasks_in_stats(yard).values()) and tasks_in_stats(yard)
    )
    assert {task: (one["reason"], int(one["paid"])) for task, one in now.items()} == {
        task: ("finished", paid) for task, paid in pay.items()
    }
    assert all(counted[task].items() <= now[task].items() for task in (0, 2))
    assert httpx.get(f"{yard.config.stats}/v1/providers/{daemon.address}").json()["tasks"] == 7
    earnings = cli("provider", "earnings", "--config", daemon.config, "--json").json
    assert int(earnings["earned"]) == reader.balance(daemon.address) == sum(pay.values())
    assert int(cli("wallet", "withdraw", "--json").json["withdrawn"]) == COIN - sum(pay.values())
    assert chain.node.balance(chain.scheduler) == sum(pay.values()) + 2 * STAKE

    daemon.stop()  # What follows comes from the bucket and the chain.
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "another machine"))
    assert cli("logs", 1).out.splitlines() == log
    assert cli("fetch", 1, "from-bucket").code == 0
    assert has_proof(tmp_path / "from-bucket")
    listed = cli("jobs", "--stats", yard.config.stats, "--json").json
    assert [one["name"] for one in listed] == [*names, "tune", "tune"][::-1]
    assert "Traceback" not in daemon.log


def test_old_and_new_programs_share_a_market(released, yard, cli, tmp_path):
    old, new = released.add_daemon(yard, price=PRICE), yard.add_daemon(price=2 * PRICE)
    write_files(tmp_path, {"code/note": "sent"})

    # The old client can unpack no link, and must still get the files.
    command = f'echo "it is $TOKEN"; {PROOF}; cp note /output; cd /output; ln -s note latest; ln note twin'
    flags = [*run_flags(yard, "old", command), "--secret", "TOKEN", "--workdir", "code", "--output", "old"]
    answer = released.run("run", *flags, "--provider", new.address, env=yard.client_env | old_home(tmp_path))
    assert f"it is {'*' * len(SECRET)}" in answer.out.splitlines()
    assert has_proof(tmp_path / "old")
    assert [(tmp_path / "old" / name).read_text() for name in ("note", "twin")] == ["sent", "sent"]

    def outcome_of(job):
        outcome = job.wait(120)
        eventually(lambda: all(cluster.available for cluster in yard.chain.reader.all_clusters()))
        return outcome.status, outcome.provider, outcome.attempts

    assert outcome_of(yard.submit("true", name="private")) == ("finished", new.address, 1)
    images = {"image": yard.engine.images["train"], "data_image": yard.engine.images["data"]}
    assert outcome_of(yard.market.submit(gpu="cpu", **images)) == ("finished", old.address, 1)
    public = yard.submit("echo hello; cp note /output", public=True, workdir="code", env={"A": "b"})
    assert outcome_of(public) == ("finished", old.address, 1)
    assert "hello" in public.logs()
    assert (public.fetch("public") / "note").read_text() == "sent"

    # The old daemon can unpack no link either.
    (tmp_path / "code/latest").symlink_to("note")
    linked = yard.submit("cat latest > /output/note", public=True, workdir="code")
    assert outcome_of(linked)[::2] == ("finished", 1)
    assert (linked.fetch("linked") / "note").read_text() == "sent"
