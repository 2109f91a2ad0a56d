"""Clients and daemons with a stats service, and without it."""

import signal
from contextlib import closing

import pytest

import gpuyard
from gpuyard_protocol.model.types import Reason
from support.chain import PIN
from support.rpc_proxy import RpcProxy
from support.stats import Service, settings_for
from support.waiting import eventually
from support.yard import key_of


def test_a_job_goes_where_its_framework_works_and_explain_says_why(chain, cli, tmp_path, monkeypatch):
    for gpu, price, reason in (("t4", 10**9, Reason.JOB_FAILED), ("l4", 2 * 10**9, Reason.FINISHED)):
        chain.list_cluster(gpu, price=price)
        for _ in range(6):
            chain.report(chain.submit(gpu, image="lab/jax", max_price=price), reason)
    (presets := tmp_path / "presets.toml").write_text(
        f'[[presets]]\ngpu = "T4"\nframework = "JAX"\nimage = "lab/jax{PIN}"'
    )
    run = ("run", "--framework", "jax", "--detach", "--yes", "--json")
    with Service(chain, settings_for(chain, tmp_path / "stats.db", presets=str(presets))) as service:
        monkeypatch.setenv("GPUYARD_STATS", service.url)
        assert [row["gpu"] for row in service.get("/v1/recommend", framework="JAX")] == ["l4", "t4"]
        assert cli(*run, "--image", f"lab/own{PIN}", "--gpu", "any").json["cluster"] == 1
        assert f"lab/jax{PIN} on t4:1" in cli(*run, "--gpu", "any").err
        assert "no preset for jax" in cli(*run, "--gpu", "l4").err

        queued = cli(*run, "--image", f"lab/own{PIN}", "--gpu", "l4").json["job"]
        explained = cli("explain", queued, "--json").json
        assert "No cluster that fits is free" in explained["summary"]
        assert [(row["verdict"], row["terms"]["success"] > 0.7) for row in explained["clusters"]] == [
            ("chosen", True)
        ]
        done = cli("explain", chain.submit("l4", max_price=1)).out
        assert "The cheapest cluster asks" in done
        assert "more than the job's highest price" in done
        service.catch_up()
        assert "100% of 6" in cli("stats", "show", "--framework", "JAX").out
        assert len(cli("jobs", "--json").json) == 16  # Also those that this machine did not submit.
    assert len(cli("jobs", "--json").json) == 16
    assert "does not answer" in cli("stats", "show").err


@pytest.mark.long
def test_jobs_run_while_the_service_is_down_and_its_figures_catch_up(yard, tmp_path):
    chain, image = yard.chain, yard.engine.push("labelled", Labels={"gpuyard.framework": "JAX"})
    where = {"rpc": chain.rpc, "scheduler": chain.scheduler, "private_key": key_of(chain.client)}
    with Service(chain, settings_for(chain, tmp_path / "stats.db")) as service:
        daemon = yard.add_daemon(stats=service.url, clusters=2, opens=False, machine={"shapes": [1, 2]})
        eventually(lambda: service.get("/v1/stats")["gpuStats"].get("cpu", {}).get("maxConcurrentTasks") == 3)
        service.stop(signal.SIGKILL)
        with RpcProxy(chain.rpc) as not_a_stats_service:
            for url in (service.url, not_a_stats_service.url):
                with closing(gpuyard.connect(**where, stats=url)) as market:
                    assert market.submit(image=image, gpu="cpu").wait(60).status == "finished"
        service.start()
        service.catch_up()
        eventually(lambda: service.counts() == {"jax": (2, 2)})
        assert service.get("/v1/tasks/0")["phaseSeconds"].keys() == {"pull", "train", "pack"}
        eventually(lambda: service.get(f"/v1/providers/{daemon.address}")["cachedImages"] == [image])
        assert service.get("/v1/stats")["gpuStats"]["cpu"]["healthFactor"] == 1
