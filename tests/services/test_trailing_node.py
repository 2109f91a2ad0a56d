"""No read is older than our own last receipt. `pytest --trailing` puts other files behind the same proxy."""

import itertools
import random
from contextlib import closing

import pytest

import gpuyard
from gpuyard_devnet.accounts import funded_account
from gpuyard_protocol.chain.contract.calls import Call
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.errors import RpcUnavailableError
from gpuyard_protocol.model.events import RegisterCluster
from support.awkward_token import deploy_awkward_token
from support.chain import PIN, Chain
from support.rpc_proxy import RpcProxy
from support.trailing import result
from support.yard import key_of

RUN = ["run", "--yes", "--json", "--gpu", "cpu"]


@pytest.fixture
def rpc_url(trailing):
    return trailing.url


def test_a_job_runs_from_submit_to_result_with_client_and_daemon_behind_it(
    yard, anvil, trailing, cli, tmp_path
):
    daemon = yard.add_daemon(price=1000)
    (code := tmp_path / "code").mkdir()
    (code / "main.sh").write_text("echo trained | tee /output/model")
    ran = cli(*RUN, "--image", yard.engine.images["shell"], "--workdir", code, "--command", "sh main.sh")
    assert (ran.code, "trained" in ran.err) == (0, True), ran.err
    assert (tmp_path / "job-0/model").read_text() == "trained\n"
    assert yard.chain.reader.balance(daemon.address) == int(ran.json["cost"])
    assert trailing.subscribers  # The daemon's WebSocket goes through the proxy too.

    (code / "main.sh").write_text("echo again | tee /output/model")  # Now the client is ahead of the gateway.
    ran = cli(
        *RUN,
        "--image",
        yard.engine.images["shell"],
        "--workdir",
        code,
        "--command",
        "sh main.sh",
        "--rpc",
        anvil,
    )
    assert (ran.code, "again" in ran.err) == (0, True), ran.err
    assert (tmp_path / "job-1/model").read_text() == "again\n"


def test_a_token_market_is_deployed_joined_and_paid_at_the_first_try(chain, cli):
    token, abi = deploy_awkward_token(chain.deployer)
    chain.client.transact(Call(token, abi.call("mint", chain.client.address, 10**8)))

    deployed = cli("deploy", "--token", token, "--stake", 1, "--yes", "--json", "--output", "market.toml")
    assert deployed.code == 0, deployed.err
    assert cli("join", "market.toml").code == 0
    there = ["--scheduler", deployed.json["scheduler"]]
    ran = cli(*RUN, "-d", "--image", f"train{PIN}", "--max-price", 1, "--time-limit", "1h", *there)
    assert (ran.code, ran.json["job"]) == (0, 0), ran.err
    assert cli("cancel", 0, "--json", *there).json["reason"] == "cancelled"


def test_behind_a_balancer_each_request_may_meet_another_node(chain, trailing):
    dice = random.Random(1)
    trailing.lag, trailing.hides_receipts = lambda: dice.choice((0, 3)), True
    start = chain.node.block().number
    for count in range(1, 5):
        chain.list_cluster()
        with closing(Node(chain.rpc)) as next_command:
            assert next_command.next_nonce(chain.provider.address) == count
        assert len(chain.reader.provider_clusters(chain.provider.address)) == count
        assert len(chain.reader.logs(range(start, chain.node.block().number + 1), [RegisterCluster])) == count
    with gpuyard.connect(
        rpc=chain.rpc, scheduler=chain.scheduler, private_key=key_of(chain.client)
    ) as market:
        jobs = [market.submit(gpu="cpu", image=f"train{PIN}") for _ in range(3)]
        assert [job.cancel().reason for job in jobs] == ["cancelled"] * 3


def test_logs_that_a_lagging_node_leaves_out_are_asked_for_again(anvil):
    with RpcProxy(anvil) as proxy, closing(Chain(proxy.url)) as chain:
        chain.list_cluster()
        proxy.fail("eth_getLogs", lambda forward: result([]))
        assert len(chain.reader.logs(range(chain.node.block().number + 1), [RegisterCluster])) == 1


@pytest.fixture
def paid(anvil, monkeypatch):
    """A proxy, a node behind it that has just seen a receipt, and the snapshot and block before that."""
    monkeypatch.setattr("gpuyard_protocol.chain.rpc.node._RETRY_SECONDS", 0.2)
    monkeypatch.setattr("gpuyard_protocol.chain.rpc.node._CATCH_UP_SECONDS", 0.3)
    with (
        RpcProxy(anvil) as proxy,
        closing(Node(proxy.url)) as node,
        closing(Sender(node, funded_account(node))) as sender,
    ):
        snapshot, before = node.rpc.request("evm_snapshot"), node.raw_block()
        sender.transact(Call(sender.address))
        yield proxy, node, snapshot, before


def test_a_chain_that_has_become_shorter_is_read_as_it_is(paid):
    proxy, node, snapshot, before = paid
    node.rpc.request("evm_revert", snapshot)
    with closing(Node(proxy.url)) as next_command:
        assert node.block().hash == before["hash"]
        proxy.methods.clear()
        assert next_command.block().hash == before["hash"]
        assert proxy.methods == ["eth_getBlockByNumber"]


def test_a_node_that_never_catches_up_is_named(paid):
    proxy, node, _, before = paid
    answers = itertools.cycle([before, None])
    proxy.hook = lambda method, params: (lambda _: result(next(answers))) if "BlockBy" in method else None
    with pytest.raises(RpcUnavailableError, match="is still at block"):
        node.block()


def test_a_receipt_costs_no_request_for_the_head_and_none_at_all_once_it_is_old(paid, monkeypatch):
    proxy, node, *_ = paid
    proxy.methods.clear()
    node.block()
    monkeypatch.setattr("gpuyard_protocol.chain.rpc.receipt_floor.FRESH_SECONDS", 0)
    node.balance("0x" + "12" * 20)
    assert proxy.methods == ["eth_getBlockByNumber", "eth_getBalance"]
