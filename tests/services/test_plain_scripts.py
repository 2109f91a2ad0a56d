"""A script that knows only the core ABI can stand on either side."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpuyard
from gpuyard_devnet.images import publish_shell_image
from support.commands import settings
from support.yard import key_of

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def images(shared_engine):
    commands = {"writes": "echo 1 > /data/x", "reads": "cat /data/x"}
    where = (shared_engine.host, shared_engine.registry)
    return [publish_shell_image(*where, name, command=["sh", "-c", text]) for name, text in commands.items()]


def environment(yard, sender):
    market = settings(yard.chain.rpc, yard.chain.scheduler, key_of(sender))
    return os.environ | market | {"DOCKER_HOST": yard.engine.host}


def test_the_plain_client_works_with_our_daemon(yard, images):
    yard.add_daemon()
    for data_image, code, last in ((images[0], 0, "task 0: finished"), ("", 1, "task 1: error")):
        command = [sys.executable, EXAMPLES / "plain_client.py", data_image, images[1]]
        done = subprocess.run(
            command, env=environment(yard, yard.chain.client), capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stdout.splitlines()[-1]) == (code, last), done.stderr


def test_our_sdk_works_with_the_plain_provider(yard, images, tmp_path):
    command = [sys.executable, EXAMPLES / "plain_provider.py"]
    good = yard.market.submit(image=images[1], data_image=images[0], gpu="cpu")
    bad = yard.market.submit(image=images[1], gpu="cpu")
    yard.processes.start("plain", command, env=environment(yard, yard.chain.provider))
    assert (good.wait(120).status, good.status().provider) == ("finished", yard.chain.provider.address)
    assert (bad.wait(120).status, bad.status().reason) == ("error", "job_failed")
    with pytest.raises(gpuyard.ResultError, match="no result"):
        good.fetch(tmp_path / "out")
    with pytest.raises(gpuyard.GatewayError, match="has no gateway"):
        list(good.logs())
