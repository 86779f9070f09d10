"""The page in a real browser, against a real Slurm."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.conftest import require_programs, running_qherd, running_sshd
from tests.labs import browser as browser_lab
from tests.labs.browser import VIEWS, Tab

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SPARE = {
    "watch": "lab",
    "queues": ["maint"],
    "dry_run": True,
    "policy": {"kind": "static", "max": 1},
    "infrastructure": {"kind": "command", "start": ["true"], "stop": ["true"]},
}


@pytest.fixture(scope="module")
def browser():
    require_programs(*browser_lab.PROGRAMS)
    with browser_lab.running_chromium() as started:
        yield started


@pytest.fixture(scope="module")
def site(_module_slurm):
    with running_sshd(env={"SLURM_CONF": _module_slurm.conf}) as sshd, running_qherd() as qherd:
        clusters = {"lab": sshd.settings | {"interval": "1s"}}
        qherd.configure(clusters=clusters, sources={"spare": SPARE})
        qherd.start()
        qherd.wait_status("ok")
        yield qherd


@pytest.fixture
def open_tab(browser):
    """No tab may log an error, breach the content security policy or load a second time."""
    tabs = []
    with contextlib.ExitStack() as stack:

        def open_one(link, **options):
            tabs.append(stack.enter_context(contextlib.closing(Tab(browser, link, **options))))
            return tabs[-1]

        yield open_one
        assert [(tab.faults, len(tab.loads)) for tab in tabs] == [([], 1)] * len(tabs)


@pytest.fixture
def tab(site, slurm, open_tab):
    return open_tab(site.client.open_session().url)


def forgive(tab, cause):
    """Chromium logs each request that fails, whether or not the page deals with it."""
    assert any(re.search(cause, fault) for fault in tab.faults)
    tab.faults[:] = [fault for fault in tab.faults if not re.search(cause, fault)]


def test_every_view_shows_the_cluster_and_fits_a_phone(site, slurm, open_tab):
    job = slurm.wait_for(slurm.sbatch("-J", "walked", "-w", "n1", "-c4"), "RUNNING")
    service = site.client.start_service("portal", ["sleep", "600"], cluster="lab")
    driver = site.client.drive(["sleep", "600"], cluster="local", time="5m")
    site.wait_state(f"lab:{job}", "running")
    shown = {
        "overview": ["Room now", "lab / batch", "maint", "walked"],
        "jobs": ["walked"],
        f"jobs/lab:{job}": ["Timeline", "Started", "4 CPUs"],
        "work": ["portal"],
        f"work/{service.id}": ["portal", "Asked of qherd"],
        "nodes": ["n1", "n2", "trouble first"],
        "nodes/lab:n1": ["walked", "GPUs given"],
        "sharing": ["urgent", "portal", "Driver slices", "1 of 5"],
        "sources": ["would start spare-1", "Nodes over time"],
        "history": ["lab / batch", "Median"],
        "events": ["job started", f"lab:{job}"],
        "submit": ["Dry run"],
    }
    assert set(VIEWS) <= set(shown)
    for options in ({}, {"width": 360, "height": 740, "color_scheme": "dark"}):
        tab = open_tab(site.client.open_session().url, **options)
        for address, texts in shown.items():
            tab.show(address)
            main = tab.page.locator("main")
            for text in texts:
                expect(main).to_contain_text(text)
            assert main.evaluate("main => main.scrollWidth - main.clientWidth") == 0, address
        theme = options.get("color_scheme", "light")
        expect(tab.page.locator("html")).to_have_attribute("data-theme", theme)
    site.client.cancel([service, driver])


def test_a_job_is_submitted_followed_and_cancelled_with_no_reload(tab, slurm):
    page, script = tab.page, "#!/bin/sh\necho first; until [ -e go ]; do sleep 0.1; done\n"
    tab.show("submit")
    page.get_by_label("Script", exact=True).locator("textarea").fill(
        f"{script}echo '{MARKUP}'; sleep 600"
    )
    page.get_by_label("Name", exact=True).fill("typed")
    page.get_by_label("Time limit").fill("0.5")
    page.get_by_label("Working directory").fill(str(slurm.work))
    tab.press("Dry run")
    expect(tab.card("What would be sent")).to_contain_text("sbatch")
    assert slurm.run("squeue", "-h") == ""
    tab.press("Submit")
    output, state = page.locator("pre.output"), page.locator(".heading .badge")
    expect(state).to_have_text("running")
    expect(output).to_have_text("first\n")
    job, name, limit = slurm.run("squeue", "-ho", "%i %j %l").split()
    assert (name, limit) == ("typed", "30:00")
    (slurm.work / "go").touch()
    expect(output).to_have_text(f"first\n{MARKUP}\n")
    tab.press("Cancel")
    tab.answer("Cancel 1 job")
    tab.answer("Close")
    expect(state).to_have_text("cancelled")
    expect(tab.card("Timeline")).to_contain_text("Cancelled")
    slurm.wait_for(job, "CANCELLED")


def test_changes_made_elsewhere_arrive_and_markup_stays_text(tab, slurm):
    tab.show("jobs?state=active")
    expect(tab.page.get_by_text("No job matches.")).to_be_visible()
    job = slurm.sbatch("-J", MARKUP, "--comment", MARKUP, "--hold")
    expect(tab.row(MARKUP)).to_contain_text("held")
    slurm.run("scontrol", "release", job)
    expect(tab.row(MARKUP)).to_contain_text("running")
    for address in ("overview", "events", f"jobs/lab:{job}", "jobs?search=onerror"):
        tab.show(address)
        expect(tab.page.locator("main")).to_contain_text(MARKUP)
        assert tab.page.locator("main img, main b").count() == 0
    slurm.run("scancel", job)
    expect(tab.row(MARKUP)).to_contain_text("cancelled")
