"""The SDK's quotes, sweeps and wallet, as a script uses them."""

import ast
import gc
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest

import gpuyard
from gpuyard._submit import submitter
from gpuyard._submit.bucket_inputs import BucketInputs
from gpuyard_protocol.model.types import Reason
from support.chain import PIN
from support.commands import settings
from support.files import write_files
from support.manual import ROOT
from support.yard import key_of

EXAMPLE = ROOT / "examples/sdk_tour.py"
JOB = {"gpu": "cpu", "image": f"train{PIN}", "public": True, "max_price": "3.6", "time_limit": "10m"}
UNNEEDED_FOR_A_STATUS = (
    *("gpuyard._submit", "gpuyard._sweep", "gpuyard._files", "gpuyard._placement", "gpuyard._wallet"),
    *("gpuyard._request.model", "gpuyard._io.s3", "gpuyard._track.results", "gpuyard_protocol.chain.tx"),
    *("yaml", "boto3", "rich", "gpuyard_provider", "gpuyard_stats", "gpuyard_devnet"),
)


@pytest.fixture
def market(chain):
    with gpuyard.connect(
        rpc=chain.rpc, scheduler=chain.scheduler, private_key=key_of(chain.client)
    ) as market:
        yield market


def run_python(chain, *arguments, **options):
    env = os.environ | settings(chain.rpc, chain.scheduler, key_of(chain.client))
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_example_quotes_sweeps_lists_and_explains_with_the_sdk_alone(yard, tmp_path):
    imports = [node for node in ast.walk(ast.parse(EXAMPLE.read_text())) if "Import" in type(node).__name__]
    assert list(map(ast.unparse, imports)) == ["import sys", "import gpuyard"]
    yard.add_daemon(clusters=2, price=10**12)
    *lines, explanation = run_python(yard.chain, EXAMPLE, yard.engine.images["shell"], cwd=tmp_path)
    assert lines == [
        "One job costs at most 0.0003 ETH.",
        *("Cluster 0 is chosen.", "Cluster 1 is chosen."),
        *("N=2: finished, {'square': 4}", "N=3: finished, {'square': 9}"),
        *("Job 2 (large) is queued.", "Job 1 (squares) is finished.", "Job 0 (squares) is finished."),
    ]
    assert "Nobody lists a cluster of that GPU and size" in explanation
    assert (
        (tmp_path / "sweep-squares/summary.csv").read_text().startswith("row,N,job,status,cause,cost,square")
    )


def test_a_quote_sends_nothing_and_pays_for_one_job_at_its_price(chain, market):
    quote = market.quote(**JOB)
    assert (quote.max_cost, quote.ranking, chain.reader.task_count()) == (6 * 10**17, (), 0)
    with pytest.raises(gpuyard.InputError, match="either a quote, or"):
        market.submit(quote, time_limit="1h")
    job = market.submit(quote, on_paid=(paid := []).append)
    assert (paid, job.terms().escrow, market.wallet.escrow().amount) == ([0], quote.max_cost, quote.max_cost)
    with pytest.raises(gpuyard.InputError, match="has been submitted"):
        market.submit(quote)
    assert chain.reader.task_count() == 1


def test_a_quote_that_was_cut_off_after_it_paid_takes_up_its_job(chain, market):
    def interrupt(_job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        market.submit(quote := market.quote(**JOB), on_paid=interrupt)
    assert (market.submit(quote).id, chain.reader.task_count()) == (0, 1)


def test_a_quote_keeps_its_packed_files_until_it_is_dropped_or_its_market_closes(market, home, tmp_path):
    code = write_files(tmp_path / "code", {"train.py": "abc", "id_rsa": "x"})
    dropped, kept = (market.quote(**JOB, workdir=code) for _ in range(2))
    assert kept.files["code"].sent == (gpuyard.SentFile("train.py", 3),)
    assert [(file.path, file.reason) for file in kept.files["code"].left_out] == [("id_rsa", "credential")]
    assert len(list(home.glob("inputs/*/*"))) == 2
    del dropped
    gc.collect()
    assert len(list(home.glob("inputs/*/*"))) == 1
    market.close()
    assert not list(home.glob("inputs/*"))


def test_a_quote_whose_packed_files_are_gone_is_not_paid_for(chain, market, home, tmp_path):
    quote = market.quote(**JOB, workdir=write_files(tmp_path / "code", {"train.py": "abc"}))
    shutil.rmtree(home / "inputs")
    with pytest.raises(gpuyard.InputError, match="Ask for a new quote"):
        market.submit(quote)
    assert chain.reader.task_count() == 0


def test_a_quote_whose_listing_has_old_urls_is_not_paid_for(chain, market, monkeypatch):
    monkeypatch.setattr(BucketInputs, "check", lambda *_: None)
    monkeypatch.setattr(BucketInputs, "write_listing", lambda _self, _place, target: target.write_text("{}"))
    old, fresh = (market.quote(**JOB, data="s3://team/data/") for _ in range(2))
    market.submit(fresh)
    later = time.time() + 2 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(gpuyard.InputError, match="Ask for a new quote"):
        market.submit(old)
    assert chain.reader.task_count() == 1


def test_threads_that_ask_for_their_first_quotes_together_can_submit_them(market, monkeypatch):
    # From Python 3.12 on, a cached property has no lock.
    monkeypatch.setattr(gpuyard.Market._submitter, "lock", nullcontext(), raising=False)
    together, prober = threading.Barrier(2, timeout=10), submitter.GatewayProber
    monkeypatch.setattr(submitter, "GatewayProber", lambda: (together.wait(), prober())[1])
    with ThreadPoolExecutor(2) as pool:
        quotes = list(pool.map(lambda name: market.quote(**JOB, name=name), "ab"))
    assert [market.submit(quote).id for quote in quotes] == [0, 1]


def test_a_sweep_keeps_the_settings_that_it_was_made_with(market):
    shared, sweeps = {**JOB, "env": {}}, []
    for size, limit in (("small", "10m"), ("large", "20m")):
        shared["env"]["SIZE"], shared["time_limit"] = size, limit
        sweeps.append(market.sweep(shared, [{"LR": 1}], name=size))
    job = market.job(sweeps[0].submit()[0].job)
    assert (job.details().env["SIZE"], job.terms().time_limit) == ("small", 600)


def test_a_sweep_reads_an_iterator_of_providers_once(chain, market):
    sweep = market.sweep({**JOB, "name": "tune", "providers": iter([chain.client.address])}, [{"LR": 1}])
    assert sweep.quote().providers == sweep.quote().providers == (chain.client.address,)


def test_a_sweep_goes_on_from_a_record_that_has_its_entrypoint_as_text(market, home):
    job = {**JOB, "entrypoint": "python"}
    market.sweep(job, [{"LR": 1}], name="tune").submit()
    with closing(sqlite3.connect(next(home.rglob("sweeps/*.sqlite")), isolation_level=None)) as record:
        record.execute("UPDATE sweep SET facts = json_set(facts, '$.settings.entrypoint', 'python')")
    assert [row.job for row in market.sweep(job, [{"LR": 1}, {"LR": 2}], name="tune").submit()] == [0, 1]


def test_a_sweep_is_locked_only_while_it_runs_and_pays_for_nothing_that_is_refused(chain, market):
    sweep = market.sweep(JOB, [{"LR": 0.1}, {"LR": None}], name="tune")

    def refuse(quote):
        with pytest.raises(gpuyard.Error, match="Another process runs the sweep"):
            market.sweep(JOB, [{"LR": 1}], name="tune").submit()
        raise RuntimeError(f"{quote.jobs} jobs")

    with pytest.raises(RuntimeError, match="2 jobs"):
        sweep.submit(confirm=refuse)
    assert chain.reader.task_count() == 0
    assert [market.job(row.job).details().env for row in sweep.submit()] == [{"LR": "0.1"}, {}]
    assert sweep.quote() is None
    assert [row.outcome.reason for row in market.open_sweep("tune").cancel()] == ["cancelled"] * 2
    with pytest.raises(gpuyard.InputError, match="has no settings"):
        market.open_sweep("tune").submit()


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        ([{"A": 1}], {}, "needs a name"),
        ([{"A": 1}], {"name": "7"}, "cannot be a number"),
        ([], {"name": "a"}, "from 1 to 10000 rows"),
        (["A=1"], {"name": "a"}, "Row 1 is not a dict"),
        ([{"A": 1}, {"learning rate": 1}], {"name": "a"}, "Row 2: .*not a variable name"),
    ],
)
def test_a_mistake_in_a_sweep_is_named(market, rows, options, words):
    with pytest.raises(gpuyard.InputError, match=words):
        market.sweep(JOB, rows, **options).quote()


def test_the_wallet_refuses_an_address_from_which_nothing_comes_back(chain, market):
    assert market.wallet.deposit("2") == market.wallet.holdings().balance == 2 * 10**18
    for move in (market.wallet.deposit, market.wallet.withdraw):
        with pytest.raises(gpuyard.InputError, match="this market's contract"):
            move("1", to=chain.scheduler.lower())
    assert market.wallet.withdraw() == 2 * 10**18


def test_every_command_takes_a_retrys_number_for_its_job(chain, market, cli):
    chain.list_cluster()
    job = market.submit(**JOB)
    chain.report(job.id, Reason.DECLINED)
    assert (job.attempts(), market.job(1).id) == (2, 0)
    for words in (("status", 1), ("cancel", 1), ("wait", 1)):
        done = cli(*words, "--json")
        assert (done.json["job"], "replicas" in done.err) == (0, False), done


def test_a_status_loads_only_its_own_command_and_none_of_the_code_that_submits(chain, market):
    market.submit(**JOB).cancel()
    script = (
        "import json, sys; from gpuyard_cli.main import execute; "
        "assert execute(['status', '0']) == 0; print(json.dumps(list(sys.modules)))"
    )
    loaded = json.loads(run_python(chain, "-c", script)[-1])
    assert [name for name in loaded if f"{name}.".startswith("gpuyard_cli.commands.")] == [
        "gpuyard_cli.commands",
        "gpuyard_cli.commands.status",
    ]
    unneeded = tuple(f"{name}." for name in UNNEEDED_FOR_A_STATUS)
    assert [name for name in loaded if f"{name}.".startswith(unneeded)] == []
