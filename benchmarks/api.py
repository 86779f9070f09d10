"""Many clients, and the whole list: `python -m benchmarks.api [JOBS]`. It needs `wrk`."""

import itertools
import json
import re
import subprocess
import sys

import psutil

from benchmarks.load import APPLICATIONS
from benchmarks.measure import medians, report, run, seconds
from benchmarks.watch import JUDGED_AT, watched_lab

CLIENTS, FILTERS, SECONDS = 500, 200, 20
_SCRIPT = """
local paths, turn = {%s}, 0
request = function()
  turn = turn + 1
  local page = math.random(0, 19)
  return wrk.format("GET", paths[turn %% #paths + 1] .. "&limit=50&offset=" .. page * 50)
end
"""


def filters():
    """Narrow and broad ones, each with at least a page of jobs in the large lab."""
    choices = [
        *(f"queue=q{n:02}" for n in range(10)),
        *(f"name={name}*" for name in APPLICATIONS),
        *(f"search=proj{n:02}" for n in range(18)),
        *(f"state={state}" for state in ("running", "pending", "held", "active")),
        "fold=true",
    ]
    orders = ("", "&sort=id", "&sort=-cpus", "&sort=name", "&sort=queue,-submitted_at")
    found = [f"/api/v1/jobs?all=true&{a}{b}" for a, b in itertools.product(choices, orders)]
    assert len(set(found)) == FILTERS
    return found


def job_listings(lab):
    return sum(map(int, re.findall(r"REQUEST_JOB_\w*INFO\w* .*?count:(\d+)", lab.run("sdiag"))))


def measure(jobs):
    with watched_lab(jobs) as (lab, _, qherd):
        header, calls = f"Authorization: Bearer {qherd.token}", job_listings(lab)
        script = qherd.cwd / "pages.lua"
        script.write_text(_SCRIPT % ",".join(map(json.dumps, filters())))
        load = [f"-c{CLIENTS}", f"-d{SECONDS}s", "-t1", "--timeout=10s", "--latency", "-s", script]
        server = psutil.Process(qherd.server.pid)
        cpu = sum(server.cpu_times()[:2])
        said = subprocess.check_output(["wrk", *load, "-H", header, qherd.url], text=True)
        cpu = sum(server.cpu_times()[:2]) - cpu
        whole = ["curl", "-fsS", "-H", header, f"{qherd.url}/api/v1/jobs?all=true"]
        listed = medians(5, whole=lambda: seconds(lambda: run(whole, qherd.env)))["whole"]
        assert calls > 0
        calls = job_listings(lab) - calls
        as_json = seconds(lambda: run(["squeue", "--json"], lab.env))

    def target(**bound):
        return bound if jobs == JUDGED_AT else {}

    faults = re.findall(r"(?:connect|read|write|timeout|responses:) (\d+)", said)
    rate = float(re.search(r"Requests/sec:\s*([\d.]+)", said)[1])
    print(f"{jobs:,} jobs; {CLIENTS} clients, {FILTERS} filters, the first 20 pages of each")
    report("pages of 50 jobs, from cold", rate, "/s", **target(at_least=2000))
    report("the server's CPU for a page", cpu / rate / SECONDS * 1000, " ms")
    print("  median and 99th percentile:", *re.findall(r"(?:50|99)%\s+(\S+) *\n", said))
    report("errors", sum(map(int, faults)), at_most=0)
    report("extra job listings at the controller", calls, at_most=0)
    report("the whole list as JSON", listed, " s")
    report("squeue --json", as_json, " s")
    report("squeue --json / the whole list", as_json / listed, "x", **target(at_least=20))


if __name__ == "__main__":
    measure(int(sys.argv[1]) if sys.argv[1:] else JUDGED_AT)
