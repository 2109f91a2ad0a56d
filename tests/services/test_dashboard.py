import json
from contextlib import closing

import pytest

from gpuyard_protocol.model.types import Reason
from gpuyard_stats.database import Database
from gpuyard_stats.store import Store
from reference_market import fill
from support.browser import PHONE, browser_page
from support.stats import Service, settings_for

TRAP = "<img src=x onerror=document.title='taken'>"


def shown(page, path, heading):
    page.goto(path)
    page.get_by_role("heading", name=heading).first.wait_for()
    text = page.inner_text("main")
    assert not {"NaN", "undefined", "null", "Infinity"} & set(text.replace("%", " ").split())
    return text


def test_an_empty_market_and_then_a_name_that_is_markup(chain, tmp_path):
    with (
        Service(chain, settings_for(chain, tmp_path / "stats.db")) as service,
        browser_page(service.url) as page,
    ):
        assert "No cluster is listed yet" in shown(page, "/", "GPUs")
        chain.list_cluster()
        spec = json.dumps({"name": TRAP, "framework": TRAP, "task_type": "__proto__"}).encode()
        chain.report(chain.submit(image=TRAP, spec=spec), Reason.JOB_FAILED)
        service.catch_up()
        assert shown(page, "/#/task/0", "Task 0").count(TRAP) == 2
        assert TRAP in shown(page, f"/#/provider/{chain.provider.address}", "Provider")
        assert TRAP in shown(page, "/#/", "GPUs")
        assert (page.title(), page.locator("img").count()) == ("gpuyard", 0)
        page.get_by_role("textbox").fill("99")
        page.keyboard.press("Enter")
        page.get_by_text("The index has no task 99").wait_for()


@pytest.mark.long
@pytest.mark.parametrize("share", [0.01, 1])
def test_the_snapshots_market_fits_a_desktop_and_a_phone(chain, tmp_path, share):
    with closing(Database(str(tmp_path / "stats.db"))) as database:
        fill(Store(database, chain.node.chain_name, chain.scheduler), chain.node.block(), share)
    with (
        Service(chain, settings_for(chain, tmp_path / "stats.db")) as service,
        browser_page(service.url) as page,
    ):
        waiting = sum(row["waiting"] for row in service.get("/v1/stats")["gpuStats"].values())
        assert abs(waiting - 210_850 * share) < 14
        assert f"{waiting:,}" in shown(page, "/", "GPUs")
        assert [page.locator(part).count() for part in (".matrix tbody tr", ".pair", ".chart > div")] == [
            14,
            43,
            48,
        ]
        page.screenshot(path=tmp_path / "desktop.png", full_page=True)
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.set_viewport_size(PHONE)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        provider = service.get("/v1/clusters")["clusters"][0]["provider"]
        for path, heading in (
            (f"/#/provider/{provider}", "Provider"),
            ("/#/task/5", "Task 5"),
            ("/#/", "GPUs"),
        ):
            shown(page, path, heading)
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            page.screenshot(path=tmp_path / f"phone-{heading.split()[0].lower()}.png", full_page=True)
