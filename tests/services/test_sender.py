import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gpuyard_devnet.accounts import funded_account
from gpuyard_devnet.node import start_node
from gpuyard_devnet.processes import Processes
from gpuyard_protocol.chain.contract.calls import Call
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.errors import ChainError, InsufficientFundsError, RevertError, WaitTimeoutError
from gpuyard_protocol.local.keys import new_key
from gpuyard_protocol.model.types import ClusterMode
from support.rpc_proxy import RpcProxy, drop_answer, drop_request, http_status, repeat, rpc_error

BROADCAST = "eth_sendRawTransaction"
EVERY_TRY, GWEI = 4, 10**9
PAY_FIVE_TIMES = """
import sys
from gpuyard_protocol.chain.contract.calls import Call
from gpuyard_protocol.chain.rpc.node import Node
from gpuyard_protocol.chain.tx.sender import Sender
from gpuyard_protocol.local.keys import parse_key

sender = Sender(Node(sys.argv[1]), parse_key(sys.argv[2]))
print(flush=True)
sys.stdin.read()
for _ in range(5):
    sender.transact(Call(sys.argv[3], value=1), 60)
"""

pytestmark = pytest.mark.usefixtures("no_pauses")


@pytest.fixture
def proxy(anvil):
    with RpcProxy(anvil) as proxy:
        yield proxy


@pytest.fixture
def node(proxy):
    with closing(Node(proxy.url)) as node:
        yield node


@pytest.fixture
def sender(node):
    with closing(Sender(node, funded_account(node))) as sender:
        yield sender


@pytest.fixture
def pay():
    """One wei to a new address, whose balance then counts the transactions."""
    return Call(new_key().address, value=1)


def test_threads_and_processes_that_share_a_key_lose_nothing(tmp_path, pay):
    processes = Processes(tmp_path)
    try:
        url = start_node(processes, block_time=0.1)
        with closing(Node(url)) as node, closing(Sender(node, funded_account(node))) as sender:
            argv = [sys.executable, "-c", PAY_FIVE_TIMES, url, sender.account.key.hex(), pay.to]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(argv, **pipes) as one, subprocess.Popen(argv, **pipes) as two:
                for child in (one, two):
                    child.stdout.readline()
                for child in (one, two):
                    child.stdin.close()
                with ThreadPoolExecutor(4) as pool:
                    hashes = set(pool.map(lambda _: sender.transact(pay, 60).hash, range(20)))
            assert (one.returncode, two.returncode, len(hashes), node.balance(pay.to)) == (0, 0, 20, 30)
    finally:
        processes.stop_all()


def test_a_call_is_signed_again_when_another_wallet_takes_its_nonce(
    anvil, proxy, node, sender, pay, tmp_path
):
    def overtake(forward):
        with closing(Node(anvil)) as direct, closing(Sender(direct, sender.account, tmp_path)) as other:
            other.transact(Call(pay.to, value=100))
        return forward()

    proxy.fail(BROADCAST, overtake)
    receipt = sender.transact(pay, 60)
    assert node.balance(pay.to) == 101
    assert node.rpc.request("eth_getTransactionByHash", receipt.hash)["nonce"] == "0x1"


def refuse_after_forwarding(forward):
    forward()
    return rpc_error("words that no node has used before")(forward)


@pytest.mark.parametrize(
    "fault", [drop_request, drop_answer, repeat, http_status(429), refuse_after_forwarding]
)
@pytest.mark.parametrize("times", [1, EVERY_TRY])
def test_a_troubled_broadcast_is_mined_exactly_once(proxy, node, sender, pay, fault, times):
    proxy.fail(BROADCAST, fault, times)
    sender.transact(pay, 60)
    assert node.balance(pay.to) == 1
    assert node.rpc.number("eth_getTransactionCount", sender.address, "pending") == 1


def test_a_dropped_transaction_does_not_hold_up_the_next(proxy, node, sender, pay):
    proxy.fail(BROADCAST, drop_request, EVERY_TRY)
    dropped = sender.send(pay)
    sender.transact(pay, 60)
    assert sender.wait(dropped, 60).hash == dropped.hash
    assert node.balance(pay.to) == 2


@pytest.mark.parametrize("fault", [lambda forward: (200, b'{"result": null}'), http_status(403)])
def test_a_receipt_that_is_slow_to_show_causes_no_second_send(proxy, node, sender, pay, fault):
    proxy.fail("eth_getTransactionReceipt", fault, times=5)
    sender.transact(pay, 60)
    assert node.balance(pay.to) == 1


@pytest.mark.parametrize("fault", [rpc_error("fee cap too low"), http_status(403)])
def test_a_call_whose_send_raised_is_never_sent_later(proxy, node, sender, pay, fault):
    proxy.fail(BROADCAST, fault)
    with pytest.raises(ChainError):
        sender.send(Call(pay.to, value=100))
    sender.transact(pay, 60)
    assert node.balance(pay.to) == 1


def test_a_wait_that_runs_out_names_the_transaction_and_frees_its_nonce(proxy, node, sender, pay):
    proxy.hook = lambda method, params: drop_request if method == BROADCAST else None
    pending = sender.send(Call(pay.to, value=100))
    with pytest.raises(WaitTimeoutError, match=pending.hash):
        sender.wait(pending, 0)
    proxy.hook = lambda method, params: None
    sender.transact(pay, 60)
    assert node.balance(pay.to) == 1


@pytest.mark.parametrize(("funds", "value"), [(0, 0), (1, 1), (10**18, 2 * 10**18)])
def test_a_wallet_that_cannot_pay_is_named_and_sends_nothing(proxy, node, pay, funds, value):
    with closing(Sender(node, funded_account(node, funds))) as poor:
        with pytest.raises(InsufficientFundsError, match=poor.address):
            poor.transact(Call(pay.to, value=value))
        assert BROADCAST not in proxy.methods


def test_a_call_that_would_revert_is_named_and_not_sent(chain, proxy, sender):
    with pytest.raises(RevertError) as caught:
        sender.transact(chain.calls.set_mode(chain.list_cluster(), ClusterMode.PAUSED))
    assert caught.value.name == "WrongCaller"
    assert BROADCAST not in proxy.methods


def test_a_call_that_reverts_only_when_mined_is_named_too(chain, proxy, sender):
    cluster = chain.list_cluster(provider=sender)
    proxy.fail("eth_estimateGas", lambda forward: (200, b'{"result": "0x20000"}'))
    chain.list_cluster()
    with pytest.raises(RevertError, match="Only 0x"):
        sender.transact(chain.calls.set_mode(cluster + 1, ClusterMode.PAUSED))
    assert proxy.methods.count(BROADCAST) >= 2


@pytest.fixture
def slow_node(tmp_path, monkeypatch):
    """A node that mines only when told to, where any transaction counts as stuck at once."""
    monkeypatch.setattr("gpuyard_protocol.chain.tx.outbox._STUCK_SECONDS", 0)
    processes = Processes(tmp_path)
    try:
        with closing(Node(start_node(processes))) as node:
            node.rpc.request("evm_setAutomine", False)
            yield node
    finally:
        processes.stop_all()


def mine(node, base_gwei):
    node.rpc.request("anvil_setNextBlockBaseFeePerGas", hex(base_gwei * GWEI))
    node.rpc.request("evm_mine")


def offers(node):
    pool = node.rpc.request("txpool_content")
    return [
        int(one["maxFeePerGas"], 16)
        for part in pool.values()
        for sent in part.values()
        for one in sent.values()
    ]


def test_a_stuck_transaction_is_outbid_also_for_a_sender_that_has_gone(slow_node, pay):
    account = funded_account(slow_node)
    with closing(Sender(slow_node, account)) as killed:
        first = killed.send(pay)
    mine(slow_node, 50)
    with closing(Sender(slow_node, account)) as sender:
        second = sender.send(pay)
        assert sender.poll(second) is None
        mine(slow_node, 50)
        assert sender.poll(second).block_number == sender.poll(first).block_number
        assert sender.poll(first).hash != first.hash
    assert slow_node.balance(pay.to) == 2


@pytest.mark.parametrize("cap", [None, 4 * GWEI])
def test_fees_rise_no_further_than_their_cap(slow_node, pay, cap):
    with closing(Sender(slow_node, funded_account(slow_node), max_gas_price=cap)) as sender:
        pending, going = sender.send(pay), sender.gas_price()
        for _ in range(30):
            sender.poll(pending)
        [offer] = offers(slow_node)
        assert (cap or 3 * going) * 8 // 9 <= offer <= (cap or 3 * going)
        mine(slow_node, 1)
        sender.wait(pending, 60)
    assert slow_node.balance(pay.to) == 1


def test_a_nonce_that_another_wallet_left_empty_is_filled(slow_node, pay, tmp_path):
    account = funded_account(slow_node)
    with (
        closing(Sender(slow_node, account, tmp_path)) as other,
        closing(Sender(slow_node, account)) as sender,
    ):
        lost, pending = other.send(Call(pay.to, value=100)), sender.send(pay)
        slow_node.rpc.request("anvil_dropAllTransactions")
        assert (lost.nonce, sender.poll(pending)) == (0, None)
        mine(slow_node, 1)
        assert sender.poll(pending)
    assert slow_node.balance(pay.to) == 1


def test_an_op_stack_chains_data_fee_is_part_of_the_cost(slow_node, pay):
    answers_one_coin = "0x670de0b6b3a76400005f5260205ff3"
    slow_node.rpc.request("anvil_setCode", "0x420000000000000000000000000000000000000F", answers_one_coin)
    sender = Sender(slow_node, funded_account(slow_node, 10**18))
    with closing(sender), pytest.raises(InsufficientFundsError, match="needs 1 ETH"):
        sender.send(pay)
