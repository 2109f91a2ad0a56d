"""The README's and the lab guide's commands, as they are written, at a terminal that answers yes."""

import os
import pty
import re
import shutil
import subprocess

import pytest

from gpuyard_devnet.accounts import FUNDS
from gpuyard_devnet.processes import free_port
from gpuyard_protocol.chain.contract.calls import Call
from gpuyard_protocol.local.files import write_toml
from gpuyard_provider.admin.init import merged
from gpuyard_provider.config import ProviderConfig, provider_files
from support.commands import path_with_our_programs
from support.manual import blocks
from support.waiting import eventually


class Person:
    def __init__(self, home, **variables):
        self.home = home
        home.mkdir()
        outside = {name: value for name, value in os.environ.items() if not name.startswith("GPUYARD_")}
        self.env = outside | {"GPUYARD_HOME": str(home), "GPUYARD_PASSWORD": "a long password"} | variables
        self.env["PATH"] = path_with_our_programs()

    def types(self, block, **variables):
        keyboard, terminal = pty.openpty()
        with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal) as stdin:
            keys.write(b"y\n")
            options = {"cwd": self.home, "env": self.env | variables, "stdin": stdin, "timeout": 300}
            done = subprocess.run(["bash", "-ec", block], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def address_in(printed):
    return re.search(r"^address\W+(0x\w{40})", printed, re.MULTILINE | re.IGNORECASE)[1]


def test_the_readme_runs_a_job_from_the_shell_and_from_python(shared_engine, tmp_path):
    user = Person(tmp_path / "user", DOCKER_HOST=shared_engine.host)
    shell = blocks("README.md")[1].replace("source .venv/bin/activate", "")
    (user.home / "job.py").write_text(blocks("README.md", "python")[0])
    printed = user.types(f"trap 'gpuyard devnet down' EXIT\n{shell}\npython job.py")
    assert (user.home / "out/greeting").read_text() == "hello\n"
    assert ("\nfinished\n" in printed, (user.home / "model/metrics.json").exists()) == (True, True)


@pytest.mark.long
def test_the_guide_to_a_public_market_deploys_one_that_verifies(chain, tmp_path):
    operator = Person(
        tmp_path / "operator", NODE=chain.rpc, GPUYARD_PRIVATE_KEY=chain.client.account.key.hex()
    )
    assert re.search(
        r"^grace\W+1h", operator.types(blocks("docs/operators.md")[7]), re.MULTILINE | re.IGNORECASE
    )


@pytest.mark.long
def test_the_lab_guide_leads_from_nothing_to_a_job_in_a_members_only_market(yard, tmp_path, monkeypatch):
    key, deploy, init, join, invite, serve, run = blocks("docs/operators.md")[:7]
    operator, client = Person(tmp_path / "operator", NODE=yard.chain.rpc), Person(tmp_path / "client")
    machines = [Person(tmp_path / name, DOCKER_HOST=yard.engine.host) for name in ("one", "two")]
    yard.chain.deployer.transact(Call(address_in(operator.types(key)), value=FUNDS // 2))
    operator.types(deploy)
    for member in (*machines, client):
        shutil.copy(operator.home / "market.toml", member.home)
        operator.types(invite, ADDRESS=address_in(member.types(join if member is client else init)))

    monkeypatch.setenv("GPUYARD_PASSWORD", client.env["GPUYARD_PASSWORD"])
    for machine in machines:
        share_one_host(files := provider_files(machine.home / "provider.toml"))
        yard.note_owner(files.config)
        register, start = serve.splitlines()
        machine.types(register)
        yard.processes.start(machine.home.name, ["bash", "-c", start], env=machine.env, cwd=machine.home)
    eventually(lambda: client.types("gpuyard offers --json").count('"available": true') == 2)
    assert "\nhello\n" in client.types(run, GPU="cpu", IMAGE=yard.engine.images["shell"])

    stranger = Person(tmp_path / "stranger", GPUYARD_PRIVATE_KEY=yard.chain.client.account.key.hex())
    with pytest.raises(AssertionError, match="member"):
        stranger.types(
            f"gpuyard join ../client/market.toml\n{run}", GPU="cpu", IMAGE=yard.engine.images["shell"]
        )


def share_one_host(files):
    """Here both machines and the registry are one, and the other tests are its owner's load."""
    address = f"127.0.0.1:{free_port()}"
    own = {"gateway": {"listen": address, "url": f"https://{address}"}, "metrics": None}
    own |= {"jobs": {"allow_networks": "127.0.0.0/8", "network": "none"}, "busy": {"action": "ignore"}}
    write_toml(files.config, ProviderConfig(**merged(files.read_config().model_dump(mode="json"), own)))
