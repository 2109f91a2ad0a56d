"""The core ABI's rules, and what the command line makes of a refusal."""

import pytest

from gpuyard_devnet.processes import free_port
from gpuyard_protocol.chain.abi.codec import load_abi
from gpuyard_protocol.chain.contract.calls import Call
from gpuyard_protocol.errors import Error, NotFoundError, RevertError
from gpuyard_protocol.local.keys import new_key
from support.chain import PIN

ABI = load_abi("Scheduler")
NOBODY, NO_INDEX = "0x" + "0" * 40, 2**256 - 1


@pytest.fixture
def core(chain):
    def call(sender, function, *arguments):
        if sender:
            return sender.transact(Call(chain.scheduler, ABI.call(function, *arguments)))
        return ABI.result(function, chain.node.call(chain.scheduler, ABI.call(function, *arguments)))

    return call


def refusal(call, *arguments):
    with pytest.raises(Error) as raised:
        call(*arguments)
    assert "\n" not in str(raised.value)
    return raised.value


def test_a_task_waits_then_runs_then_frees_its_cluster(chain, core):
    client, provider = chain.client.address, chain.provider.address
    core(chain.client, "registerTaskWithConditions", "data", "train", 7, 2)
    assert core(None, "tasks", 0) == [NOBODY, client, NO_INDEX, "data", "train", 0]
    core(chain.provider, "registerCluster", 7, 1)
    assert core(None, "tasks", 0)[0] == NOBODY
    core(chain.provider, "registerCluster", 7, 2)
    assert core(None, "tasks", 0) == [provider, client, 1, "data", "train", 0]
    assert [cluster["available"] for cluster in core(None, "getClusters")] == [True, False]
    core(chain.provider, "updateStatus", 0, 2)
    core(chain.provider, "updateStatus", 0, 4)
    assert [task["status"] for task in core(None, "getTasks")] == [4]
    assert core(None, "clusters", 1) == [provider, 7, 2, True]
    assert core(None, "getNumberOfClusters") == 2


def test_only_the_assigned_provider_raises_a_status(chain, core):
    core(chain.provider, "registerCluster", 7, 1)
    core(chain.client, "registerTaskWithConditions", "", "train", 7, 1)
    assert refusal(core, chain.client, "updateStatus", 0, 1).name == "WrongCaller"
    core(chain.provider, "updateStatus", 0, 2)
    for status, name in ((2, "StatusMustRise"), (1, "StatusMustRise"), (5, "InvalidStatus")):
        assert refusal(core, chain.provider, "updateStatus", 0, status).name == name
    core(chain.provider, "updateStatus", 0, 3)
    assert refusal(core, chain.provider, "updateStatus", 0, 4).name == "TaskAlreadyEnded"


def test_an_unknown_index_is_named(chain, core):
    for call in ((chain.provider, "updateStatus", 9, 1), (None, "tasks", 9), (None, "clusters", 9)):
        error = refusal(core, *call)
        assert isinstance(error, NotFoundError)
        assert " 9" in str(error)


def test_a_bad_size_or_image_is_named(chain, core):
    assert refusal(core, chain.provider, "registerCluster", 7, 0).name == "ZeroClusterSize"
    for image, size, name in (
        ("train", 0, "ZeroClusterSize"),
        ("", 1, "EmptyTrainImage"),
        ("a" * 513, 1, "NameTooLong"),
        ("träin", 1, "NameNotPrintable"),
        ("train\n", 1, "NameNotPrintable"),
    ):
        error = refusal(core, chain.client, "registerTaskWithConditions", "", image, 7, size)
        assert isinstance(error, RevertError)
        assert error.name == name


RUN = ("run", "--detach", "--gpu", "cpu", "--image")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("status", 9), 2, "no job or task 9"),
        (("status", 2**256), 2, "is not a job number"),
        (("run", "--gpu", "cpu:0", "--image", f"a{PIN}"), 2, "1 or more"),
        (("run", "--gpu", "H1000", "--image", f"a{PIN}"), 2, "Did you mean h100"),
        ((*RUN, ""), 2, "is empty"),
        ((*RUN, f"a{PIN}" * 513), 2, "limit is 512"),
        ((*RUN, "träin"), 2, "not printable ASCII"),
        ((*RUN, f"a{PIN}", "python", "--model", "m"), 2, "Put `--` before"),
        ((*RUN, f"a{PIN}", "--env", "LR"), 2, "has no value"),
        ((*RUN, f"a{PIN}", "--time-limit", "2"), 2, "is not a duration"),
        ((*RUN, f"a{PIN}", "--scheduler", "0x" + "12" * 20), 1, "has no contract"),
        ((*RUN, f"a{PIN}", "--rpc", "127.0.0.1:8545"), 2, "not an HTTP URL"),
        (("provider", "run"), 2, "gpuyard provider init"),
    ],
)
def test_the_command_line_refuses_in_one_line(cli, chain, arguments, code, words):
    answer = cli(*arguments)
    assert (answer.code, answer.out, answer.err.count("\n")) == (code, "", 1)
    assert words in answer.err
    assert chain.reader.task_count() == 0


def test_a_dead_node_is_named_without_its_key(cli):
    host = f"http://127.0.0.1:{free_port()}"
    answer = cli("status", 0, "--rpc", f"{host}/v3/0123456789abcdef0123")
    assert (answer.code, answer.err) == (1, f"The node at {host} does not answer. Check the RPC URL.\n")


def test_an_empty_wallet_is_told_where_to_send_coin(cli):
    empty = new_key()
    for command in ((*RUN, f"a{PIN}"), ("deploy", "--yes")):
        answer = cli(*command, key=bytes(empty.key).hex())
        assert answer.code == 1
        assert answer.err.splitlines()[-1].startswith(f"The wallet {empty.address} holds 0 ETH")


def test_deploy_writes_a_market_file_and_never_replaces_one(cli, chain, tmp_path):
    assert "nobody answered" in cli("deploy").err
    scheduler = cli("deploy", "--yes", "--json").json["scheduler"]
    assert cli("jobs", "--json", "--scheduler", scheduler).json == []
    assert cli("deploy", "--yes").code == 2
    assert f'scheduler = "{scheduler}"' in (tmp_path / "market.toml").read_text()
