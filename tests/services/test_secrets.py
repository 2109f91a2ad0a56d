"""Secrets and registry logins reach their job, and nothing else."""

import hashlib
import secrets

import bcrypt
import httpx
import pytest

import gpuyard
from gpuyard_devnet import oci
from gpuyard_devnet.layers import shell_layer
from gpuyard_devnet.market import start_stats
from gpuyard_devnet.processes import Processes
from gpuyard_devnet.registry import start_registry
from gpuyard_protocol.model.spec import decode_spec, encode_spec
from support.exposure import chain_data, holders
from support.s3 import SECRET_KEY
from support.waiting import eventually
from support.yard import key_of

SECRET = "correct-horse-battery-staple"


def test_a_secret_reaches_the_job_and_is_stored_nowhere(yard, cli, s3, bucket, home, tmp_path):
    yard.config = start_stats(yard.processes, yard.config)
    daemon = yard.add_daemon()
    (tmp_path / ".env").write_text(f"TOKEN={SECRET}\n")
    command = 'echo "it is $TOKEN"; printf %s "$TOKEN" | sha256sum > /output/proof; ls -A >> /output/proof'
    flags = [
        "--gpu",
        "cpu",
        "--image",
        yard.engine.images["shell"],
        "--command",
        command,
        "--env",
        "OPEN=sesame-42",
        "--public",
    ]
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").touch()
    done = cli("run", *flags, "--secret", "TOKEN", "--workdir", "code", "--bucket", f"s3://{bucket}", "--yes")
    assert done.code == 0, done
    assert (tmp_path / "job-0/proof").read_text().split()[0] == hashlib.sha256(SECRET.encode()).hexdigest()
    assert f"it is {'*' * len(SECRET)}" in done.out
    eventually(
        lambda: (
            [task["reason"] for task in httpx.get(f"{yard.config.stats}/v1/tasks").json()["tasks"]]
            == ["finished"]
        )
    )

    files = [path for folder in (yard.processes.folder, home) for path in folder.rglob("*") if path.is_file()]
    assert {"journal.sqlite", "log", "stats.log", "provider-0.log"} <= {path.name for path in files}
    assert any(path.suffix == ".sqlite" and "stats" in str(path) for path in files)
    places = {str(path): path.read_bytes() for path in files if path.exists() and path.name != "ballast"}
    places |= {name: s3.read(bucket, name) for name in s3.names(bucket)}
    places |= {"chain": chain_data(yard.chain), "terminal": (done.out + done.err).encode()}

    assert {"chain", str(daemon.state / "journal.sqlite-wal")} <= set(holders("sesame-42", places))
    assert holders(SECRET, places) + holders(SECRET_KEY, places) == []


def test_a_sealed_part_serves_no_other_client_and_no_other_command(yard):
    daemon, chain = yard.add_daemon(), yard.chain
    job = yard.submit('test -n "$TOKEN"', secrets={"TOKEN": SECRET}, providers=[daemon.address])
    assert job.wait(60).status == "finished"
    own = chain.reader.submission(chain.reader.task(job.id)).spec
    leaking = encode_spec(decode_spec(own).model_copy(update={"command": "echo $TOKEN | rev"}))
    for client, spec, cause in (
        (chain.sender(), own, "invalid_seal"),
        (None, leaking, "invalid_seal"),
        (None, own, None),
    ):
        task = chain.submit(image=yard.engine.images["shell"], client=client, spec=spec)
        assert yard.market.job(task).wait(60).cause == cause


@pytest.fixture
def private_image(tmp_path):
    """It is pushed while the registry is open. The login is `team` and SECRET."""
    processes = Processes(tmp_path / "private")
    try:
        registry = start_registry(processes, processes.folder)
        settings = {"Env": ["PATH=/bin"], "Labels": {"unique": secrets.token_hex()}}
        digest = oci.push(registry, "team/model", [shell_layer()], settings).partition("@")[2]
        processes.stop_all()
        (tmp_path / "logins").write_bytes(b"team:" + bcrypt.hashpw(SECRET.encode(), bcrypt.gensalt(4)))
        yield start_registry(processes, processes.folder, tmp_path / "logins"), digest
    finally:
        processes.stop_all()


def test_a_private_image_runs_for_the_client_with_the_login_and_for_no_other(
    yard, private_image, monkeypatch
):
    (registry, digest), daemon = private_image, yard.add_daemon()
    request = {"image": f"{registry}/team/model", "providers": [daemon.address]}
    with pytest.raises(gpuyard.InputError, match="If it is private, set registry_login"):
        yard.submit("true", **request)
    monkeypatch.setenv("GPUYARD_REGISTRY_USER", "team")
    monkeypatch.setenv("GPUYARD_REGISTRY_PASSWORD", "wrong")
    with pytest.raises(gpuyard.InputError, match="Check the login"):
        yard.submit("true", **request, registry_login=[registry])
    monkeypatch.setenv("GPUYARD_REGISTRY_PASSWORD", SECRET)
    assert yard.submit("true", **request, registry_login=[registry]).wait(60).status == "finished"

    chain, pinned = yard.chain, f"{registry}/team/model@{digest}"
    with gpuyard.connect(
        rpc=chain.rpc, scheduler=chain.scheduler, private_key=key_of(chain.sender())
    ) as other:
        assert other.submit(gpu="cpu", image=pinned, command="true").wait(60).cause == "image_not_found"
    eventually(lambda: not yard.containers())
    yard.engine.api.remove_image(pinned)
