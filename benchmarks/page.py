"""The page in Chromium: `python -m benchmarks.page [first] [SITE...]`.

`first` times the first page of jobs beside `squeue`, on a real Slurm. The sites are made up.
"""

import contextlib
import operator
import statistics
import sys

from benchmarks.made_up import MadeUpSlurm
from benchmarks.made_up_history import fill_history
from benchmarks.measure import cpu_seconds, medians, report, run, seconds
from benchmarks.watch import JUDGED_AT, watched_lab
from qherd.model.cluster import Queue
from tests.conftest import lab_directory, running_qherd
from tests.labs.browser import Tab, running_chromium

# A frame is on screen by the time that a task queued from its callback runs.
_PAINTED = """selector => new Promise(function look(done, fail) {
    if (performance.now() > 600_000) return fail(new Error(`no ${selector} came`));
    requestAnimationFrame(() => {
        if (document.querySelector(selector)) setTimeout(() => done(performance.now() / 1000));
        else look(done, fail);
    });
})"""
_OPEN = f"""async ([address, selector]) => {{
    const began = performance.now() / 1000;
    location.hash = `#/${{address}}`;
    return await ({_PAINTED})(selector) - began;
}}"""
_SCROLL = """async () => {
    const [grid, times] = [document.querySelector(".grid"), []];
    while (times.length < 300) {
        grid.scrollTop += 120;
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""
_ROW = ".grid[aria-busy=false] [role=rowgroup] a"
_SETTLED = "main:not(:has(.loading, .notice.bad))"
_JOBS = {
    "jobs?all=1": _ROW,
    "jobs?all=1&sort=name": _ROW,
    "jobs?all=1&search=sample_1000004": _ROW,
    "jobs/c0:1000004": ".timeline",
}
_NODES = {"nodes": ".cells canvas[width]", "nodes?sort=name": _ROW}
_PAST = {"history?span=30d": ".uplot"}
_REST = {"overview": ".trend", "events": ".feed td", "submit": "textarea", "sharing": "td"}


def signed_in(browser, qherd):
    """A tab that has a session, but has not yet loaded the page."""
    item = {"name": "qherd / token", "value": qherd.client.open_session().token}
    state = {"cookies": [], "origins": [{"origin": qherd.url, "localStorage": [item]}]}
    return contextlib.closing(Tab(browser, "about:blank", storage_state=state))


def first_page(browser):
    with watched_lab(JUDGED_AT) as (lab, _, qherd):
        client = qherd.client

        def load():
            """In a new profile and after a new poll, so that neither end has an answer at hand."""
            with signed_in(browser, qherd) as tab:
                tab.page.add_init_script(f"window.painted = ({_PAINTED})({_ROW!r})")
                assert client.jobs("lab", all=True, limit=0, sort="cpus", fresh=True).total
                tab.page.goto(f"{qherd.url}/#/jobs?all=1", wait_until="commit")
                took = tab.page.evaluate("window.painted")
                assert tab.page.locator(".count").inner_text() == f"{JUDGED_AT:,}"
                return took

        times = medians(7, page=load, squeue=lambda: seconds(lambda: run(["squeue"], lab.env)))
    print(f"{JUDGED_AT:,} jobs on a real Slurm")
    report("from entering the address to the first page on screen", times["page"], " s")
    report("squeue", times["squeue"], " s")
    report("page / squeue", times["page"] / times["squeue"], "x", at_most=0.5)


@contextlib.contextmanager
def made_up(jobs, clusters=1, tasks=0, days=0, log=0):
    """Each cluster has a tenth as many nodes as jobs."""
    with lab_directory() as root, running_qherd() as qherd:
        slurm = MadeUpSlurm(root, jobs)
        if tasks:
            slurm.run_array(tasks, "RUNNING")
        settings = {"scheduler": "slurm", "commands": slurm.commands, "interval": "1h"}
        qherd.configure(clusters={f"c{n}": settings | {"timeout": "5m"} for n in range(clusters)})
        figures = {"running": 900, "queued": 400, "cpus": 4000, "idle_cpus": 900, "gpus": 0}
        queues = [
            Queue(cluster="c0", name=f"q{n}", up=True, idle_gpus=0, **figures) for n in range(8)
        ]
        if days:
            fill_history(qherd.home, queues, days, jobs_a_day=2000)
        client = qherd.start()
        # In an order that no view asks for, so that none finds its answer at hand.
        listed = client.jobs(all=True, limit=0, sort="cpus", fresh=True)
        assert listed.total == jobs * clusters + tasks
        if log:
            writer = f"yes 'step 1234 loss 0.0567 took 89 ms' | head -c {log}"
            client.wait(client.submit(["sh", "-c", writer], cluster="local"))
        yield qherd


SITES = {
    "small": ({"jobs": 10, "log": 1000}, _JOBS | _NODES | _PAST | _REST | {"work/w1": "pre"}),
    "nodes": ({"jobs": 100_000}, _NODES | {"overview": ".trend"}),
    "jobs": ({"jobs": 500_000}, _JOBS | _PAST | _REST),
    "clusters": (
        {"jobs": 1000, "clusters": 100},
        _JOBS | _NODES | _PAST | _REST | {"overview": ".loads"},
    ),
    "array": (
        {"jobs": 10, "tasks": 100_000},
        {"jobs?all=1": _ROW, "jobs?all=1&parent=999": _ROW, "jobs/c0:999": ".badges"},
    ),
    "month": ({"jobs": 10, "days": 30}, _PAST | {"history": ".uplot", "overview": ".trend"}),
    "log": ({"jobs": 10, "log": 1 << 30}, {"work/w1": "pre"}),
}


def each_view(browser, name):
    sizes, views = SITES[name]
    print(f"{name}:", ", ".join(f"{what} {size:,}" for what, size in sizes.items()))
    print(
        f"  {'seconds, at first and again':<36}{'on screen':>16}{'browser CPU':>16}{'server CPU':>16}"
    )
    with made_up(**sizes) as qherd, signed_in(browser, qherd) as tab:
        tab.page.goto(f"{qherd.url}/#/nowhere")
        tools = tab.context.new_cdp_session(tab.page)
        tools.send("Performance.enable")

        def cpu():
            metrics = tools.send("Performance.getMetrics")["metrics"]
            [own] = (metric["value"] for metric in metrics if metric["name"] == "ProcessTime")
            return own, cpu_seconds(qherd.server.pid)

        def visit(address, selector):
            tab.show("nowhere")
            before = cpu()
            took = tab.page.evaluate(_OPEN, [address, f"{_SETTLED} {selector}"])
            return took, *map(operator.sub, cpu(), before)

        for address, selector in views.items():
            visits = [visit(address, selector) for _ in range(4)]
            pairs = (
                f"{first:9.3f}{statistics.median(later):7.3f}"
                for first, *later in zip(*visits, strict=True)
            )
            print(f"  {address:<36}{''.join(pairs)}", flush=True)
        if name == "jobs":
            tab.show("jobs?all=1")
            before, times = cpu()[0], tab.page.evaluate(_SCROLL)
            report(
                "browser CPU for a frame while scrolling",
                (cpu()[0] - before) / len(times) * 1000,
                " ms",
            )
            frames = statistics.quantiles(times, n=20)
            report("a frame while scrolling, median", frames[9], " ms")
            report("a frame while scrolling, 95th percentile", frames[-1], " ms")
        assert not tab.faults, tab.faults


if __name__ == "__main__":
    with running_chromium() as chromium:
        for chosen in sys.argv[1:] or ("first", *SITES):
            first_page(chromium) if chosen == "first" else each_view(chromium, chosen)
