"""A job is private unless it says otherwise, and goes only to a provider that can run it."""

import json

import httpx
import pytest

import gpuyard
from gpuyard_devnet.market import start_stats
from gpuyard_devnet.processes import free_port
from gpuyard_protocol.model.events import TaskEnded, TaskSubmitted
from gpuyard_protocol.model.types import Profile, Reason
from gpuyard_protocol.wire.sealing import encryption_key
from support.chain import PIN
from support.exposure import chain_data, holders
from support.files import write_files
from support.waiting import eventually
from support.web import serving_folder
from support.yard import HOLD, key_of, reaches

WORDS = {
    "name": "merger-acme",
    "key": "kaggle-0123456789",
    "login": "wandb-9876543210",
    "token": "tok-5555aaaa",
}


def test_a_stranger_learns_nothing_of_a_default_job_and_it_is_retried_with_its_client_offline(
    yard, cli, tmp_path, monkeypatch
):
    yard.config = start_stats(yard.processes, yard.config)
    daemons = {daemon.address: daemon for daemon in (yard.add_daemon(), yard.add_daemon())}
    command = (
        f'test "$GPUYARD_ATTEMPT" = 2 || {HOLD}; echo {WORDS["login"]} $KEY $(cat /data/*) > /output/seen'
    )
    with serving_folder(write_files(tmp_path / "served", {f"{WORDS['token']}/train.csv": "rows"})) as server:
        url = f"{server}/{WORDS['token']}/train.csv"
        flags = ["--name", WORDS["name"], "-e", f"KEY={WORDS['key']}", "--data", url, "--command", command]
        image = yard.engine.images["shell"]
        done = cli("run", "--gpu", "cpu", "--image", image, "--framework", "open-sesame", *flags, "-d")
        assert done.code == 0, done
        first = reaches(yard.market.job(0), "training").provider
        sent = yard.chain.node.rpc.number("eth_getTransactionCount", yard.chain.client.address, "latest")
        assert cli("provider", "drain", "--config", daemons[first].config, "--yes").code == 0
        eventually(lambda: len(yard.events(TaskEnded)) == 2)
    retry = yard.chain.reader.task(1)
    assert (retry.reason, {first, retry.provider}) == (Reason.FINISHED, set(daemons))
    assert yard.chain.node.rpc.number("eth_getTransactionCount", retry.client, "latest") == sent

    def answer(path):
        return httpx.get(yard.config.stats + path).raise_for_status().content

    eventually(lambda: b"finished" in answer("/v1/tasks"))
    places = {path: answer(path) for path in ("/v1/tasks", "/v1/tasks/0", "/v1/tasks/1", "/v1/stats")}
    stored = [path for path in yard.processes.folder.rglob("*.sqlite*") if "transactions" not in path.parts]
    stored += yard.processes.folder.glob("logs/*.log")
    places |= {str(path): path.read_bytes() for path in stored} | {"chain": chain_data(yard.chain)}
    public = holders("open-sesame", places)
    assert {"chain", "/v1/tasks"} <= set(public)
    assert any("stats" in name and ".sqlite" in name for name in public)
    assert [name for word in WORDS.values() for name in holders(word, places)] == []

    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "another machine"))
    shown = cli("status", 0, "--json").json
    assert (shown["name"], shown["command"]) == (WORDS["name"], command)
    assert (shown["env"], shown["data"]) == ({"KEY": WORDS["key"]}, url)
    assert WORDS["name"] in cli("jobs", "--stats", yard.config.stats).out
    assert cli("fetch", 0, "out").code == 0
    assert (tmp_path / "out/seen").read_text() == f"{WORDS['login']} {WORDS['key']} rows\n"
    stranger = cli("status", 0, key=key_of(yard.chain.sender()))
    assert ("finished" in stranger.out, any(word in stranger.out for word in WORDS.values())) == (True, False)


def test_a_public_job_says_so_before_it_is_sent_and_allows_anyone(cli, chain, caplog):
    flags = ["run", "--gpu", "cpu", "--image", f"localhost/a{PIN}", "--command", "echo hello", "-d"]
    chain.list_cluster()
    refused = cli(*flags)
    assert (refused.code, "no key to seal to" in refused.err) == (2, True)
    unanswered = cli(*flags, "--public")
    assert (unanswered.code, "anyone can read" in unanswered.err, chain.reader.task_count()) == (2, True, 0)
    assert cli(*flags, "--public", "--yes").code == 0
    submitted = chain.reader.submission(chain.reader.task(0))
    assert (submitted.allowed_providers, json.loads(submitted.spec)) == (
        (),
        {"version": 1, "command": "echo hello"},
    )


def list_provider(chain, url, key=encryption_key, **offer):
    provider = chain.sender()
    provider.transact(chain.calls.set_profile(Profile(url, "11" * 32, key(provider.account))))
    chain.list_cluster(provider=provider, **offer)
    return provider.address


def test_a_provider_whose_gateway_does_not_answer_is_not_chosen(yard):
    dead = list_provider(yard.chain, f"https://127.0.0.1:{free_port()}", price=1)
    for request in ({"command": "true"}, {"command": None}, {"command": "true", "providers": [dead]}):
        with pytest.raises(gpuyard.InputError, match="gateway does not answer"):
            yard.submit(**request)
    assert yard.chain.reader.task_count() == 0

    daemon = yard.add_daemon(price=1000)
    list_provider(yard.chain, yard.chain.reader.profile(daemon.address).gateway_url, price=1)
    jobs = [
        yard.submit("true"),
        yard.submit(None, image=yard.engine.push("idle")),
        yard.submit("true", public=True),
    ]
    assert [job.wait(60).provider for job in jobs] == [daemon.address] * 3
    assert {event.allowed_providers for event in yard.events(TaskSubmitted)} == {(daemon.address,)}


def test_an_attached_client_ends_a_job_that_all_have_declined(yard, cli):
    for _ in range(2):
        yard.add_daemon(price=1000, machine={"memory": "256MB"})
    flags = [
        "--image",
        yard.engine.images["shell"],
        "--memory",
        "1GB",
        "--command",
        "true",
        "--yes",
        "--json",
    ]
    done = cli("run", "--gpu", "cpu", *flags)
    outcome = {key: done.json[key] for key in ("reason", "cause", "attempts", "cost")}
    assert outcome == {"reason": "cancelled", "cause": "too_little_memory", "attempts": 3, "cost": "0"}
    assert "the job needs 1GB of memory" in done.err
