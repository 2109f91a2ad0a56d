"""Runs a small market with the release bdf50ba, and copies here all that it stores or publishes.

    git worktree add /tmp/released bdf50ba && cd /tmp/released && scripts/test --quick
    PYTHONPATH=tests .venv/bin/python PATH/TO/THIS/capture.py

It needs root and that checkout's build/seaweedfs, which scripts/test installs. The keys are made anew and are
worth nothing. A later release gets a folder of its own, as these samples must never change.
"""

import json
import os
import shutil
import sqlite3
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import httpx

import gpuyard
from gpuyard_devnet.engine import start_engine, stop_engine
from gpuyard_devnet.images import publish_images, remove_images
from gpuyard_devnet.market import start_stats
from gpuyard_devnet.node import start_node
from gpuyard_devnet.processes import Processes
from gpuyard_devnet.registry import start_registry
from gpuyard_protocol.chain.abi import load_abi
from gpuyard_provider.initialise import initialise
from support.chain import Chain
from support.commands import run_command, start_command
from support.files import write_files
from support.s3 import s3_server
from support.waiting import eventually
from support.yard import Engine, Yard, key_of, reaches

HERE, WORK = Path(__file__).parent, Path("/tmp/gpuyard-sample")
JOB_FILE = """\
version: 1
name: tune
gpu: cpu
image: {image}
workdir: code
setup: echo setting up
command: |
  sh train.sh
env: {{LR: 1e-4, MODE: no}}
framework: pytorch
time_limit: 1h30m
retries: 2
resumable: yes
"""
TRAIN = 'echo "{\\"lr\\": $LR}" > /output/metrics.json\n'
PARAMS = "lr;seed;note\r\n0,001;1;first\r\n1,00E-04;2;\r\n0,001;1;first\r\n3,10;007;last one\r\n"
PRESETS = 'version = 1\n\n[[presets]]\ngpu = "H100"\nframework = "vllm"\nimage = "localhost/vllm:1"\n'
BUCKET_JOB = """\
mkdir -p /output/weights /output/empty /checkpoint/step-1
cat /data/a/1.txt /data/2.txt > /output/weights/model.bin
printf 'echo run' > /output/run.sh; chmod +x /output/run.sh; echo ü > /output/ünï.txt
echo 41 > /checkpoint/step-1/state; echo "token $TOKEN"; sleep 4
"""


@contextmanager
def listener():
    """Serves a data file, and keeps what the daemon posts. Reports are put off, and stay queued."""
    posts = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(200, b"1,2\n")

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            post = {"body": body, "signature": self.headers["Gpuyard-Signature"]}
            if self.path.endswith("pings") or "/v1/reports" not in posts:
                posts[self.path] = post
            self.answer(200 if self.path.endswith("pings") else 503, b"")

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()


def keep(name, content):
    """`content` is a file, bytes, text, or a value for JSON."""
    (target := HERE / name).parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if isinstance(content, Path) and content.suffix == ".sqlite":
        with closing(sqlite3.connect(content)) as database:
            database.execute("VACUUM INTO ?", [str(target)])
    elif isinstance(content, Path):
        shutil.copyfile(content, target)
    elif isinstance(content, bytes):
        target.write_bytes(content)
    else:
        target.write_text(content if isinstance(content, str) else json.dumps(content, indent=1) + "\n")


def command(*arguments, **env):
    said = run_command(*arguments, env=env)
    assert said.code == 0, said
    return said


def keep_settings(yard):
    """Those that the commands write, each in a home of its own."""
    env = yard.client_env | {"GPUYARD_HOME": str(WORK / "other"), "GPUYARD_PASSWORD": "sample-password"}
    command("deploy", "--members", "--yes", "--stats", yard.config.stats, **env)
    command("join", "market.toml", **env)
    command("wallet", "import", **env)
    flags = ["--listen", "127.0.0.1:8443", "--network", "none", "--engine", yard.engine.host]
    command("provider", "init", "--config", "host/provider.toml", *flags, **env)
    with mock.patch("gpuyard_provider.initialise.Premises") as premises:  # It would look for labelled nodes.
        premises.return_value.machine.missing = None
        settings = {
            "fleet": {},
            "jobs": {"engine": None, "network": "internet"},
            "machine": {"shapes": [1, 8]},
        }
        initialise(WORK / "fleet/provider.toml", yard.config, listen="127.0.0.1:8443", settings=settings)
    keep("market.toml", WORK / "market.toml")
    keep("client/config.toml", WORK / "other/config.toml")
    keep("client/keystore.json", WORK / "other/keystore.json")
    keep("init/host.toml", WORK / "host/provider.toml")
    keep("init/fleet.toml", WORK / "fleet/provider.toml")
    keep("stats/presets.toml", PRESETS)
    with start_command("provider", "meter", env={}) as meter:
        keep("provider/reading.json", meter.stdout.readline())
        meter.kill()


def run_jobs(yard, daemon, s3, url):
    """Jobs 0 to 4 finish or fail, 5 to 8 are a sweep's, 9 runs on and 10 waits."""
    images, sealed = yard.engine.images, {"providers": [daemon.address]}
    for name, content in {"sets/a/1.txt": b"one\n", "sets/2.txt": b"two\n"}.items():
        s3.api.put_object(Bucket="team", Key=name, Body=content)
    code = {"code/train.sh": TRAIN, "job.yaml": JOB_FILE.format(image=images["shell"])}
    write_files(WORK, code | {"params.csv": PARAMS.encode("utf-8-sig")})
    os.environ.update(GPUYARD_REGISTRY_USER="team", GPUYARD_REGISTRY_PASSWORD="sample-login")
    requests = [
        {"command": None, "image": images["train"], "data_image": images["data"]},
        {"command": ["-c", "exit 3"], "entrypoint": ["sh"], "name": "fails", "env": {"A": "b c"}}
        | {"data": f"{url}/open.csv", "framework": "jax", "task_type": "text-generation", "model": "tiny"},
        {"command": 'test -n "$TOKEN"', "name": "secret", "secrets": {"TOKEN": "sample-secret"}}
        | {"registry_login": [yard.engine.registry], "data": f"{url}/data.csv?token=sample-url"}
        | sealed,
        {"command": BUCKET_JOB, "name": "bucket", "secrets": {"TOKEN": "sample-secret"}, "retries": 0}
        | {"bucket": "s3://team/runs", "data": "s3://team/sets", "workdir": "code", "checkpoint_every": "1s"}
        | sealed,
        gpuyard.read_job_file("job.yaml"),
    ]
    for request in requests:
        assert yard.submit(**request).wait(120).reason == (
            "job_failed" if "entrypoint" in request else "finished"
        )
    command("sweep", "job.yaml", "params.csv", "--yes", **yard.client_env)
    running = yard.submit("echo started; sleep 600", name="running")
    reaches(running, "training")
    eventually(lambda: "started" in running.logs())
    yard.submit("true", name="queued")
    for name in ("job.yaml", "params.csv", "code/train.sh", "sweep-tune/summary.csv"):
        keep(f"project/{name}", WORK / name)
    for name in s3.names("team"):
        if "/jobs/" in name:
            keep(f"bucket/{name.split('/', 3)[3]}", s3.read("team", name))
        elif "/inputs/" in name:
            keep(f"bucket/inputs/{name.rpartition('/')[2]}", s3.read("team", name))


def keep_market(yard, daemon, posts):
    reader, home = yard.chain.reader, WORK / "home"

    def listed():
        return httpx.get(f"{yard.config.stats}/v1/tasks").json()["tasks"]

    eventually(lambda: len(listed()) == reader.task_count())
    status = daemon.config.parent / "state/provider.status.json"
    eventually(lambda: '"task":9' in status.read_text())
    daemon.kill()
    keep("stats/tasks.json", listed())
    yard.processes.stop("stats")
    keep("stats/stats.sqlite", yard.processes.folder / "stats.sqlite")
    keep("stats/report.json", posts["/v1/reports"])
    keep("stats/ping.json", posts["/v1/pings"])
    for path in daemon.config.parent.glob("provider.*"):
        keep(f"provider/{path.name}", path)
    keep("provider/status.json", status)
    keep("provider/journal.sqlite", daemon.state / "journal.sqlite")
    keep("provider/result.tar", daemon.result_of(3))
    keep("client/jobs.sqlite", home / "jobs.sqlite")
    [sweep] = home.glob("sweeps/*.sqlite")
    keep(f"client/sweeps/{sweep.name}", sweep)
    [journal] = home.rglob(f"*{yard.chain.client.account.address}*.sqlite")
    keep(f"client/{journal.relative_to(home)}", journal)
    for name in ("Scheduler", "MemberGate"):
        keep(f"contracts/{name}.hex", load_abi(name).deployment().hex() + "\n")
    tasks = [reader.task(index) for index in range(reader.task_count())]
    fields = ("index", "fingerprint", "client", "data_image", "train_image")
    for task in tasks:
        keep(f"specs/{task.index}.json", reader.submission(task).spec)
    facts = asdict(reader.market) | {"chain_name": yard.chain.node.chain_name, "provider": daemon.address}
    facts |= {"client": yard.chain.client.account.address, "client_key": key_of(yard.chain.client)}
    facts["tasks"] = [
        {name: getattr(task, name) for name in fields}
        | {name: getattr(yard.market.job(task.index).status(), name) for name in ("cost", "result_digest")}
        for task in tasks
    ]
    keep("facts.json", facts)


def main():
    (WORK / "s3").mkdir(parents=True)
    os.chdir(WORK)
    os.environ["GPUYARD_HOME"] = str(WORK / "home")
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, WORK)
        processes = Processes(WORK / "services")
        stack.callback(processes.stop_all)
        stack.callback(stop_engine, processes, processes.folder)
        s3 = stack.enter_context(s3_server(WORK / "s3"))
        s3.api.create_bucket(Bucket="team")
        os.environ.update(s3.env)
        host, registry = (
            start_engine(processes, processes.folder),
            start_registry(processes, processes.folder),
        )
        stack.callback(remove_images, host, registry)
        engine = Engine(host, registry, publish_images(host, registry))
        chain = stack.enter_context(closing(Chain(start_node(processes))))
        yard = stack.enter_context(closing(Yard(chain, engine, WORK / "yard")))
        url, posts = stack.enter_context(listener())
        yard.config = start_stats(yard.processes, yard.config)
        daemon = yard.add_daemon(price=1000, stats=[yard.config.stats, url])
        keep_settings(yard)
        run_jobs(yard, daemon, s3, url)
        keep_market(yard, daemon, posts)


if __name__ == "__main__":
    main()
