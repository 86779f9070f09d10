"""The server behind the PBS and Torque stand-ins: a state file, and a process for each running job.

Jobs write straight to their output files, as at sites that spool nothing on the nodes.
"""

import contextlib
import fcntl
import getopt
import json
import os
import pwd
import re
import shlex
import signal
import sys
import time
from pathlib import Path

HOST = "head.cluster.example.org"
NODE = "node01"
DEAD_NODE = "node02"
CPUS, GPUS, MEMORY = 16, 2, "16777216kb"
QUEUES = {"batch": (True, True), "paused": (True, False), "closed": (False, True)}
"""Whether each is enabled, and whether it is started."""


class Refusal(Exception):
    """Its arguments are the exit status and the message."""


def install(root, flavour, **settings):
    """Makes a server in `root`, and returns the directory of its commands."""
    programs = root / "bin"
    programs.mkdir(parents=True)
    state = {"jobs": [], "next": 1, "up": True, "notes": {}, "offline": [], **settings}
    (root / "state.json").write_text(json.dumps(state))
    for program in flavour.PROGRAMS.keys() - settings.get("missing", ()):
        (programs / program).write_text(
            f"#!{sys.executable} -IS\nimport sys\n"
            f"sys.path.append({str(Path(__file__).parents[2])!r})\n"
            f"import {flavour.__name__} as flavour, {__name__} as server\n"
            f"server.serve({str(root)!r}, flavour.PROGRAMS[{program!r}])\n"
        )
        (programs / program).chmod(0o755)
    return programs


def serve(root, program):
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with opened(Path(root)) as server:
        try:
            status = program(server, sys.argv[1:])
        except Refusal as refusal:
            status, message = refusal.args
            print(message, file=sys.stderr)
    sys.exit(status)


@contextlib.contextmanager
def opened(root):
    with (root / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before = (root / "state.json").read_text()
        server = Server(root, json.loads(before))
        yield server
        if server.state["up"]:
            server.schedule()
        if (after := json.dumps(server.state)) != before:
            (root / "state.json").write_text(after)


def user():
    return pwd.getpwuid(os.getuid()).pw_name


def seconds(clock):
    return sum(int(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))


def clock(duration):
    return time.strftime("%H:%M:%S", time.gmtime(duration))


def wrapped(name, value):
    line = f"    {name} = {value}"
    return "\n\t".join(line[start : start + 78] for start in range(0, len(line), 78)) + "\n"


class Request:
    """The options of one `qsub`, where the command line overrides the script's directives."""

    def __init__(self, arguments, letters):
        try:
            given, [path] = getopt.getopt(arguments, letters)
            self.script = Path(path).read_bytes()
            options = []
            for line in os.fsdecode(self.script).split("\n"):
                if line.startswith("#PBS"):
                    options += getopt.getopt(shlex.split(line[4:], comments=True), letters)[0]
                elif line.strip() and not line.startswith("#"):
                    break
        except (getopt.GetoptError, ValueError, OSError) as error:
            raise Refusal(2, f"qsub: {error}\nusage: qsub [options] [script]") from None
        self.arguments = " ".join(arguments)
        self.flags = dict(options + given)
        self.name = self.flags.get("-N", Path(path).name)
        self.resources, self.attributes = {}, {}
        for flag, value in options + given:
            if flag == "-l":
                self.resources.update(item.partition("=")[::2] for item in value.split(","))
            elif flag == "-W":
                self.attributes.update([value.partition("=")[::2]])

    def variables(self, by_name):
        """`by_name` gives the value that the job gets for a variable that `-v` only names."""
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")[:-1]
        own = dict(entry.split("=", 1) for entry in entries)
        sent = {}
        for item in filter(None, self.flags.get("-v", "").split(",")):
            name, equals, value = item.partition("=")
            sent[name] = value if equals else by_name(own.get(name))
        origin = {"PBS_O_WORKDIR": self.flags.get("-d", str(Path.cwd())), "PBS_O_HOST": HOST}
        return sent | (own if "-V" in self.flags else {}) | origin

    def streams(self, directory, ending):
        def path(letter):
            default = f"{self.name}.{letter}{ending}"
            return str(Path(directory, self.flags.get(f"-{letter}", default)))

        return {"stdout": path("o"), "stderr": path("e"), "join": self.flags.get("-j", "n")}


class Server:
    def __init__(self, root, state):
        self.root, self.state, self.jobs = root, state, state["jobs"]

    def take_number(self):
        self.state["next"] += 1
        return self.state["next"] - 1

    def is_full(self):
        active = {job["number"] for job in self.jobs if not job["ended"]}
        return len(active) >= self.state.get("max_queued", sys.maxsize)

    def add(self, request, number, task, **facts):
        script = self.root / f"{number}.SC"
        script.write_bytes(request.script)
        script.chmod(0o700)
        job_id = f"{number}.{HOST}" if task is None else f"{number}[{task}].{HOST}"
        job = {
            "id": job_id,
            "number": number,
            "task": task,
            "name": request.name,
            "queue": request.flags.get("-q", "batch"),
            "account": request.flags.get("-A"),
            "arguments": request.arguments,
            "depend": request.attributes.get("depend"),
            "limit": seconds(request.resources.get("walltime", "01:00:00")),
            "held": "-h" in request.flags,
            "created": int(time.time()),
            **dict.fromkeys(["started", "ended", "group", "status", "cause"]),
            **facts,
        }
        job["variables"] = job["variables"] | {"PBS_JOBID": job_id, "PBS_JOBNAME": job["name"]}
        self.jobs.append(job)

    def named(self, job_id):
        """One job or task, or all the tasks of an array."""
        found = re.fullmatch(r"(\d+)(\[(\d*)\])?(?:\.(.+))?", job_id)
        if not found or found[4] not in (None, HOST):
            return []
        return [
            job
            for job in self.jobs
            if job["number"] == int(found[1])
            and (job["task"] is None) == (found[2] is None)
            and (not found[3] or job["task"] == int(found[3]))
        ]

    def siblings(self, job):
        return [other for other in self.jobs if other["number"] == job["number"]]

    def running(self):
        return [job for job in self.jobs if job["started"] and not job["ended"]]

    def in_use(self, resource):
        return sum(job[resource] for job in self.running())

    def prerequisites(self, job):
        """True once met, False if they never can be, and None until then."""
        verdict = True
        for condition in filter(None, (job["depend"] or "").split(",")):
            kind, *ids = condition.split(":")
            for others in map(self.named, ids):
                failed = any(o["ended"] and (o["status"] != 0 or o["cause"]) for o in others)
                if not others or (failed and kind.startswith("afterok")):
                    return False
                if not all(other["ended"] for other in others):
                    verdict = None
        return verdict

    def obstacle(self, job):
        if not QUEUES[job["queue"]][1]:
            return "queue"
        if job["cpus"] > CPUS or job["gpus"] > GPUS:
            return "size"
        at_once = sum(other["number"] == job["number"] for other in self.running())
        if job["at_once"] and at_once >= job["at_once"]:
            return "array"
        crowded = (
            self.in_use("cpus") + job["cpus"] > CPUS or self.in_use("gpus") + job["gpus"] > GPUS
        )
        return "room" if crowded or NODE in self.state["offline"] else None

    def schedule(self):
        for job in self.jobs:
            if not (job["started"] or job["ended"]):
                met = self.prerequisites(job)
                if met is False:
                    job.update(ended=int(time.time()), cause="dependency")
                elif met and not job["held"] and not self.obstacle(job):
                    self._start(job)

    def delete(self, job, how=signal.SIGTERM):
        job["cause"] = job["cause"] or "deleted"
        if not job["started"]:
            job["ended"] = int(time.time())
        elif job["group"]:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job["group"], how)

    def mark(self, node, *, offline, note):
        """False for an unknown node. The note stays unless another is given."""
        if node not in (NODE, DEAD_NODE):
            return False
        self.state["offline"] = [n for n in self.state["offline"] if n != node] + [node] * offline
        if note is not None:
            self.state["notes"][node] = note
        return True

    def _start(self, job):
        job["started"] = int(time.time())
        code = f"import {__name__} as server; server.execute({str(self.root)!r}, {job['id']!r})"
        prelude = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})"
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3)]
        argv = [sys.executable, "-IS", "-c", f"{prelude}; {code}"]
        os.posix_spawn(sys.executable, argv, {}, file_actions=quiet, setsid=True)


def execute(root, job_id):
    """What the node does with one job."""
    import subprocess  # Slow to load, and no command needs it.

    root, process, status, cause = Path(root), None, None, None
    with opened(root) as server, contextlib.suppress(OSError):
        [job] = server.named(job_id)
        script, home = root / f"{job['number']}.SC", server.state["home"]
        account = {"HOME": home, "USER": user(), "LOGNAME": user(), "SHELL": "/bin/sh"}
        files = {"oe": ["stdout"] * 2, "eo": ["stderr"] * 2}.get(job["join"], ["stdout", "stderr"])
        with Path(job[files[0]]).open("ab") as out, Path(job[files[1]]).open("ab") as err:
            if not job["cause"]:
                process = subprocess.Popen(
                    [script] if script.read_bytes().startswith(b"#!") else ["/bin/sh", script],
                    cwd=job["directory"] or home,
                    env={"PATH": os.defpath} | job["variables"] | account,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
                job["group"] = process.pid
    if process:
        try:
            status = process.wait(job["limit"])
        except subprocess.TimeoutExpired:
            cause = "walltime"
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    with opened(root) as server:
        [job] = server.named(job_id)
        if status is None:
            status = 256 + signal.SIGTERM if job["cause"] else -2
        elif status < 0:
            status = 256 - status
        job.update(ended=int(time.time()), group=None, status=status, cause=job["cause"] or cause)
