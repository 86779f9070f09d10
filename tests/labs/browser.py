"""Debian's Chromium, kept off the network, and tabs that note whatever goes wrong in them."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.labs.daemons import which

PROGRAMS = ("chromium",)
VIEWS = ("overview", "jobs", "work", "nodes", "sharing", "sources", "history", "events", "submit")
_PATIENCE = 60_000
_OPTIONS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextlib.contextmanager
def running_chromium():
    expect.set_options(timeout=_PATIENCE)
    with (
        sync_playwright() as driver,
        contextlib.closing(
            driver.chromium.launch(executable_path=which("chromium"), args=_OPTIONS)
        ) as browser,
    ):
        yield browser


class Tab:
    """In a profile of its own. A breach of the content security policy is among its `faults`."""

    def __init__(self, browser, link, width=1440, height=900, has_fake_clock=False, **options):
        self.context = browser.new_context(viewport={"width": width, "height": height}, **options)
        self.context.set_default_timeout(_PATIENCE)
        self.faults, self.loads = [], []
        self.page = page = self.context.new_page()
        page.on("console", lambda said: said.type == "error" and self.faults.append(said.text))
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("load", lambda _: self.loads.append(page.url))
        if has_fake_clock:
            page.clock.install()
        page.goto(link)

    def close(self):
        self.context.close()

    def show(self, address):
        """Goes there as a link would, and waits until all that it has asked for has come."""
        self.page.locator(".who .muted:not(:empty)").wait_for(state="attached")
        self.page.evaluate(
            """address => new Promise(done => {
                location.hash = `#/${address}`;
                requestAnimationFrame(() => requestAnimationFrame(done));
            })""",
            address,
        )
        self.page.locator("main:has(h1):not(:has(.loading, [aria-busy=true]))").wait_for()

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    @property
    def rows(self):
        return self.page.locator(".grid [role=rowgroup] .row:not(.is-missing)")

    def row(self, text):
        return self.rows.filter(has_text=text)

    def press(self, button):
        self.page.locator("main").get_by_role("button", name=button, exact=True).click()

    def answer(self, button):
        self.page.get_by_role("dialog").get_by_role("button", name=button, exact=True).click()
