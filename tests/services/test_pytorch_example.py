import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import COMMAND, path_with_our_programs
from support.terminal import Screen
from support.torch_image import TORCH, push_torch_image
from support.waiting import eventually

pytestmark = pytest.mark.long
JOB_FILE = Path(__file__).parents[2] / "examples/pytorch/job.yaml"
FINETUNE = Path(__file__).parents[1] / "data/finetune"
SCRIPT = "source env.sh\npython finetune.py\n"
READ_BACK = """
import torch
from huggingface_hub import hf_hub_download

path = hf_hub_download("team/tiny", "tokenizer/vocab.txt", cache_dir="out/hf/hub")
print(open(path).read().split())
state = torch.load("saved/state.pt")
print(state["steps"], list(state["model"]) == list(torch.load("out/latest")))
"""


def test_it_loses_its_provider_halfway_and_ends_as_an_unbroken_run_does(yard, cli, s3, bucket, tmp_path):
    daemons = {one.address: one for one in (yard.add_daemon(price=1000), yard.add_daemon(price=1000))}
    flags = [JOB_FILE, "--gpu", "cpu", "--image", push_torch_image(yard.engine.registry), "--yes"]
    answer = cli("run", *flags, "--output", "unbroken")
    assert answer.code == 0, answer

    flags += [
        "--resumable",
        "--bucket",
        f"s3://{bucket}",
        "--checkpoint-every",
        "1s",
        "--env",
        "PAUSE=0.7",
        "--heartbeat",
        "5m",
    ]
    job = yard.market.job(cli("run", *flags, "--detach", "--json").json["job"])
    eventually(
        lambda: job.status().status == "training" and any(line.startswith("epoch 15") for line in job.logs())
    )
    first = daemons[job.status().provider]
    first.kill()
    for container in yard.containers(status="running"):
        yard.engine.api.kill(container)
    yard.chain.pass_time(1800)

    outcome = job.wait(300)
    assert (outcome.status, outcome.attempts, outcome.provider != first.address) == ("finished", 2, True)
    [resumed] = re.findall(r"resuming after epoch (\d+)", "\n".join(job.logs()))
    assert 5 < int(resumed) < 25
    broken, unbroken = job.fetch(tmp_path / "broken"), tmp_path / "unbroken"
    assert json.loads((unbroken / "metrics.json").read_text())["accuracy"] > 0.9
    for name in ("metrics.json", "model.pt"):
        assert (broken / name).read_bytes() == (unbroken / name).read_bytes()


def repository(folder, image):
    shutil.copytree(FINETUNE, folder, ignore=shutil.ignore_patterns("__pycache__"))
    script = "".join(f"  {line}\n" for line in SCRIPT.splitlines())
    (folder / "job.yaml").write_text(
        f"gpu: cpu\nimage: {image}\nworkdir: .\ntime_limit: 10m\ncommand: |\n{script}"
    )
    (folder / ".gitignore").write_text("log*\n")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost"]
    for arguments in (["init", "-q"], ["add", "--force", "."], ["commit", "-qm", "Train"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    return folder


def watch_the_bar_move(screen):
    """Returns once the last epoch's bar has shown five counts, each in the place of the one before."""
    counts, rows = set(), set()
    for lines in screen.frames():
        for row, line in enumerate(lines):
            if count := re.match(r"epoch 3: .* (\d+)/9000", line):
                counts.add(count[1])
                rows.add(row)
        if len(counts) >= 5:
            break
    assert (len(counts) >= 5, len(rows)) == (True, 1), "\n".join(screen.lines).strip()


def of_the_script(screen):
    """Its part of the screen, less what depends on the clock: times, rates, and how far it came."""
    text = "\n".join(line for line in screen.lines if not line.startswith(("gpuyard: ", "Job 0")))
    [text] = re.findall(r"^loading team/tiny$.*^saved step \d+$", text, re.MULTILINE | re.DOTALL) or [text]
    text = re.sub(r" +\d+%\|.*\| \d+/9000", " some", re.sub(r"step \d+$", "step N", text))
    return re.sub(r"\|.*\|", "|bar|", re.sub(r" \[\d.*\]", " [time]", text)).splitlines()


def links_in(folder):
    return {str(path.relative_to(folder)): path.readlink() for path in folder.rglob("*") if path.is_symlink()}


def test_a_script_stopped_by_its_time_limit_looks_as_it_does_locally_and_loses_nothing(yard, cli, tmp_path):
    project, local = (
        repository(tmp_path / "project", push_torch_image(yard.engine.registry)),
        tmp_path / "local",
    )
    local.mkdir()
    with_torch = {"PATH": path_with_our_programs(), "PYTHONPATH": str(TORCH), "PYTHONDONTWRITEBYTECODE": "1"}
    env = with_torch | {"TERM": "xterm", "OUTPUT": str(local), "CHECKPOINT": str(tmp_path)}
    with Screen(["bash", "-c", SCRIPT.replace("python", "exec python")], env=env, cwd=project) as at_home:
        watch_the_bar_move(at_home)
        at_home.process.terminate()
        assert at_home.wait() == 0

    yard.add_daemon(price=1000)
    command = [*COMMAND, "run", "job.yaml", "--yes", "--output", tmp_path / "out"]
    stale = {"TERM": "xterm", "COLUMNS": "80"}
    with Screen(command, env=os.environ | yard.client_env | stale, cwd=project) as screen:
        watch_the_bar_move(screen)
        assert yard.market.job(0).status().status == "training"
        yard.chain.pass_time(600)
        assert screen.wait() == 1
    shown = "\n".join(screen.lines).strip()
    assert yard.market.job(0).status().reason == "time_limit"
    # A job has no terminal of its own, and huggingface_hub then hides its bars.
    assert of_the_script(screen) == [line for line in of_the_script(at_home) if "/resolve/" not in line], (
        shown
    )
    widths = [{len(line) for line in one.lines if line.startswith("epoch 3:")} for one in (screen, at_home)]
    assert widths[0] == widths[1] != set()
    assert screen.colour_of("193 parameters") == at_home.colour_of("193 parameters") == "green"

    assert len(links_in(local)) == 3
    assert links_in(tmp_path / "out") == links_in(local)
    assert cli("fetch", 0, "saved", "--checkpoint").code == 0
    [brought] = tmp_path.rglob("job-0-checkpoint/state.pt")  # By `run` itself.
    assert brought.read_bytes() == (tmp_path / "saved/state.pt").read_bytes()
    [steps] = re.findall(r"saved step (\d+)", shown)
    env = with_torch | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hf")}
    read = subprocess.check_output([sys.executable, "-c", READ_BACK], env=env, text=True)
    assert read.splitlines() == ["['one', 'two']", f"{steps} True"]
