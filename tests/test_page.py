"""The page in a real browser, against a real Slurm."""

import contextlib
import re
import signal
from urllib.parse import parse_qsl, urlsplit

import pytest
from msgspec.json import encode
from playwright.sync_api import expect

from benchmarks.made_up import MadeUpSlurm
from qherd import Client
from qherd.model.job import Job
from tests.conftest import require_programs, running_qherd, running_sshd
from tests.labs import browser as browser_lab
from tests.labs.browser import VIEWS, Tab
from tests.labs.daemons import until
from tests.reports import process, report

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
        "sources": ["would start spare-1", "Nodes over time", "Wanted"],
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
    tab.show("history")
    expect(tab.card("Ended jobs")).to_contain_text(MARKUP)


def test_a_waiting_job_says_why_and_when_and_is_held_and_released(tab, site, slurm):
    job = slurm.sbatch("--begin=now+3hours")
    site.wait_state(f"lab:{job}", "pending")
    tab.show(f"jobs/lab:{job}")
    expect(tab.page.locator("main")).to_contain_text("Why it waits")
    expect(tab.card("Timeline")).to_contain_text(re.compile(r"Expected to start\s*in (2h|3h)"))
    for verb, step in (("Hold", "Held"), ("Release", "Released")):
        tab.press(verb)
        tab.answer(f"{verb} 1 job")
        tab.answer("Close")
        expect(tab.card("Timeline")).to_contain_text(step)


def test_a_folded_row_stands_for_just_its_own_tasks(tab, slurm):
    array = slurm.sbatch("-J", "sweep", "--array=1-40%3")
    others = [slurm.sbatch("-J", f"other{n}", "--hold") for n in range(2)]
    tab.show("jobs?state=active")
    expect(tab.row("37 tasks")).to_contain_text("pending")
    expect(tab.rows).to_have_count(4)
    running = tab.row("3 tasks")
    running.get_by_role("link", name="3 tasks").click()
    expect(tab.rows.locator("a.id")).to_have_text([f"{array}_{n}" for n in (3, 2, 1)])
    tab.page.go_back()
    for row in (running, tab.row("other0")):
        row.get_by_role("checkbox").check()
    tab.press("Cancel")
    tab.answer("Cancel 2 jobs")
    tab.answer("Close")
    cancelled = {others[0], *(f"{array}_{n}" for n in (1, 2, 3))}
    until(
        lambda: cancelled <= {job for job, state in slurm.states().items() if state == "CANCELLED"}
    )
    slurm.wait_for(f"{array}_6", "RUNNING")
    assert slurm.states()[others[1]] == "PENDING"


def test_filters_and_order_live_in_the_address_and_keys_do_it_all(tab, slurm):
    jobs = {name: slurm.sbatch("-J", f"keyed-{name}", "--hold") for name in "bca"}
    slurm.sbatch("-J", "unwanted", "--hold")
    page, names = tab.page, tab.rows.get_by_text("keyed-")
    tab.show("overview")
    page.keyboard.type("gj")
    expect(tab.row("unwanted")).to_be_visible()
    page.keyboard.type("/keyed")
    expect(tab.rows).to_have_count(3)
    page.get_by_role("button", name="Name").press("Enter")
    expect(page).to_have_url(re.compile(r"#/jobs\?search=keyed&sort=name$"))
    page.reload()
    tab.loads.pop()
    expect(names).to_have_text(["keyed-a", "keyed-b", "keyed-c"])
    expect(page.get_by_label("Select all")).to_be_visible()
    page.keyboard.type("tjx")
    page.keyboard.press("Tab")
    page.get_by_role("button", name="Release").press("Enter")
    page.get_by_role("button", name="Release 1 job").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("1 of 1 done")
    page.keyboard.press("Escape")
    slurm.wait_for(jobs["b"], "RUNNING")
    page.keyboard.type("t")
    page.keyboard.press("End")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("keyed-c")


def test_a_node_is_drained_from_the_table_and_resumed_from_the_map(tab, slurm):
    page = tab.page
    tab.show("nodes?cluster=lab")
    tab.row("n2").get_by_role("checkbox").check()
    tab.press("Drain")
    page.get_by_label("Reason", exact=True).fill(MARKUP)
    tab.answer("Drain 1 node")
    expect(tab.rows.first).to_contain_text(re.compile(f"n2.*drained.*{re.escape(MARKUP)}"))
    assert slurm.run("sinfo", "-hRo", "%n %E").split(maxsplit=1)[1].strip() == MARKUP
    page.locator(".cells canvas").press("ArrowRight")
    expect(page.locator(".readout")).to_contain_text("n2drained")
    page.keyboard.press("Enter")
    tab.press("Resume")
    tab.answer("Resume 1 node")
    expect(page.locator(".heading .badge")).to_have_text("up")
    assert slurm.run("sinfo", "-hR") == ""


def test_a_source_is_paused_and_a_service_scaled_and_stopped(tab, site):
    tab.show("sources")
    for verb, state in (("Pause", "paused"), ("Resume", "active")):
        tab.press(verb)
        tab.answer(verb)
        expect(tab.card("spare").locator("header .badge")).to_have_text(state)
    site.client.start_service("scaled", ["sleep", "600"], cluster="lab", instances=0)
    tab.show("sharing")
    tab.press("Scale")
    tab.page.get_by_role("spinbutton", name="Instances").fill("2")
    tab.answer("Scale")
    expect(tab.card("Services")).to_contain_text("2 of 2")
    tab.press("Stop")
    tab.answer("Stop 1 service")
    tab.answer("Close")
    expect(tab.card("Services")).to_contain_text("None just now")


def test_each_role_is_offered_only_what_it_may_do(site, slurm, open_tab):
    add = site.client.add_token
    tokens = (add("wall", "viewer", clusters=["lab"]), add("guest", "submitter", grants=["lab"]))
    viewer, guest = (Client(site.url, token.secret) for token in tokens)
    own, foreign = (
        c.submit(["sh", "-c", "echo private; sleep 600"], cluster="lab")
        for c in (guest, site.client)
    )
    for work in (own, foreign):
        site.wait_state(work.id, "running")
    verbs = re.compile("^(Submit|Cancel|Hold|Drain|Pause|Dry run)$")
    for client in (viewer, guest):
        tab = open_tab(client.open_session().url)
        main = tab.page.locator("main")
        for address in ("jobs?all=1", f"work/{foreign.id}", "nodes", "nodes/lab:n1", "sources"):
            tab.show(address)
            assert main.get_by_role("button", name=verbs).count() == 0, address
            assert main.locator(".grid input, pre").count() == 0, address
        for address in VIEWS:
            tab.show(address)
            assert client is guest or "local" not in tab.page.locator("body").inner_text()
        assert tab.page.locator("aside").get_by_text("Submit", exact=True).count() == (
            client is guest
        )
    expect(main.locator("[name=cluster] option")).to_have_text(["lab"])
    tab.show(f"work/{own.id}")
    expect(main.locator("pre")).to_have_text("private\n")
    expect(main.get_by_role("button", name="Cancel")).to_be_visible()


def test_signing_in_and_out_and_a_revoked_token(site, open_tab):
    secret = site.client.add_token("pasted", "viewer").secret
    tab = open_tab(f"{site.url}/#/events")
    page = tab.page

    def paste(token):
        page.get_by_label("paste a token").fill(token)
        tab.press("Sign in")

    paste("wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know that token")
    paste(secret)
    expect(page.locator("h1")).to_have_text("Events")
    [session] = page.evaluate("Object.values(localStorage)")
    assert session != secret
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    assert site.request("/api/v1/me", Authorization=f"Bearer {session}").status == 401
    paste(secret)
    expect(page.locator(".connection")).to_have_text("live")
    site.client.revoke_token("pasted")
    expect(page.locator("h1")).to_have_text("Sign in")
    forgive(tab, "401|net::ERR")


def test_it_says_when_its_data_is_stale_or_its_server_is_out_of_reach(qherd, tmp_path, open_tab):
    made_up = MadeUpSlurm(tmp_path, 10)
    qherd.configure(
        clusters={"lab": {"scheduler": "slurm", "commands": made_up.commands, "interval": "1s"}}
    )
    qherd.start()
    tab = open_tab(qherd.client.open_session().url, has_fake_clock=True)
    page, notices = tab.page, tab.page.locator(".notices")
    tab.show("jobs?all=1")
    expect(tab.rows).to_have_count(10)
    assert "token" not in page.url
    (tmp_path / "node").rename(tmp_path / "aside")
    expect(notices).to_contain_text(re.compile(r"lab is stale\. Its data is from \d+s ago"))
    expect(tab.rows).to_have_count(10)
    (tmp_path / "aside").rename(tmp_path / "node")
    expect(notices).to_be_hidden()

    qherd.server.send_signal(signal.SIGSTOP)
    try:
        until(lambda: page.clock.fast_forward(31_000) or "Disconnected" in notices.inner_text())
        made_up.run_array(5, "RUNNING")
    finally:
        qherd.server.send_signal(signal.SIGCONT)
    expect(tab.row("5 tasks")).to_be_visible()
    expect(notices).to_be_hidden()
    qherd.kill()
    expect(notices).to_contain_text("Disconnected")
    expect(tab.rows).to_have_count(11)
    tab.close()
    forgive(tab, "net::ERR")


def test_a_list_too_tall_for_a_browser_reaches_every_row(qherd, open_tab):
    def answer(route):
        query = dict(parse_qsl(urlsplit(route.request.url).query))
        first = int(query.get("offset", 0))
        numbers = range(first, min(first + int(query["limit"]), 500_000))
        jobs = [Job(cluster="lab", id=str(n + 1), name="", user="", state="held") for n in numbers]
        route.fulfill(body=encode(jobs), headers={"X-Total-Count": "500000"})

    tab = open_tab(qherd.start().open_session().url)
    tab.page.route(re.compile(r"/api/v1/jobs\?all"), answer)
    tab.show("jobs?all=1")
    grid, ids = tab.page.get_by_role("grid"), tab.rows.locator("a.id")
    grid.evaluate("grid => grid.scrollTop = grid.scrollHeight")
    expect(ids.last).to_have_text("500000")
    expect(ids.last).to_be_in_viewport(ratio=1)
    grid.evaluate("grid => grid.scrollTop = (grid.scrollHeight - grid.clientHeight) / 2")
    expect(ids.get_by_text("250000")).to_be_in_viewport()
    assert tab.rows.count() < 40
    grid.press("Home")
    expect(ids.first).to_have_text("1")


def test_a_new_server_says_what_to_do_next(qherd, open_tab):
    tab = open_tab(qherd.start().open_session().url)
    for address, advice in {
        "overview": "qherd add atlas",
        "jobs": "Submit one",
        "work": "Submit a job",
        "sharing": "qherd service start",
        "sources": "[sources.NAME]",
        "history": "builds up while the server runs",
        "events?kind=job": "appear here",
        "nowhere": "No such page",
    }.items():
        tab.show(address)
        expect(tab.page.locator("main")).to_contain_text(advice)


def test_an_alien_is_listed_and_its_end_asked_for(qherd, open_tab):
    qherd.configure(clusters={"farm": {"hosts": ["h1"], "probe": "agent", "aliens": True}})
    client = qherd.start()

    def beat():
        said = report(process(4711, command=MARKUP), host="h1")
        return client.heartbeat(said, cluster="farm", node="h1", may_end=True)

    until(lambda: beat() and client.node("farm:h1").aliens)
    tab = open_tab(client.open_session().url)
    tab.show("nodes")
    expect(tab.row("h1")).to_contain_text("aliens")
    expect(tab.card("Aliens")).to_contain_text(MARKUP)
    tab.press("End")
    tab.answer("End the process")
    expect(tab.page.get_by_role("dialog")).to_contain_text("next heartbeat")
    assert [(sent.pid, sent.force) for sent in beat().signals] == [(4711, False)]


def test_it_asks_for_nothing_outside_a_proxys_prefix(qherd, open_tab):
    token, asked = qherd.start().open_session().token, []

    def strip_prefix(route):
        asked.append(route.request.url.removeprefix(qherd.url))
        route.continue_(url=route.request.url.replace("/prefix/", "/", 1))

    tab = open_tab("about:blank")
    tab.page.route("**", strip_prefix)
    tab.page.goto(f"{qherd.url}/prefix/#token={token}")
    tab.loads.pop()
    for address in ("overview", "history"):
        tab.show(address)
    expect(tab.page.locator(".connection")).to_have_text("live")
    assert "/prefix/api/v1/page/changes" in asked
    assert [path for path in asked if not path.startswith("/prefix/")] == []
