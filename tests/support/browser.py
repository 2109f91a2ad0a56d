import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 375, "height": 740}


@contextmanager
def browser_page(url):
    """Debian's Chromium. Fails on any script error, and on any request that is not to `url`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")
        page, problems = browser.new_page(viewport=DESKTOP, base_url=url), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "request", lambda request: request.url.startswith((url, "data:")) or problems.append(request.url)
        )
        yield page
        browser.close()
    assert problems == []
