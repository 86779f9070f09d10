"""Fuzzes the parsers of foreign bytes: `python -m tests.fuzz DIRECTORY [TARGET...]`.

It needs the `fuzz` extra, and the labs for its first seeds. Half the time goes to atheris. The rest
goes to stretching the inputs that it kept, since coverage says nothing of time or memory. Each new
kind of failure is printed, and saved in DIRECTORY/findings.
"""

import argparse
import contextlib
import hashlib
import random
import re
import resource
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

CPU_SECONDS = 3
MEMORY = 2 << 30
STRETCHED_TO = 200_000
_WORDS = re.compile(rb"\d+|[A-Za-z_]+|<[^<>]{1,40}>|.", re.DOTALL)
_ODD_NUMBERS = ["0", "-1", "9" * 10, "9" * 19, "9" * 400, "9" * 5000, "1-999999999", "²", "٣"]


class TooSlow(BaseException):
    pass


def attempt(target, data, findings):
    """Goes on after a failure, so that one run finds them all."""
    from qherd.model.errors import QherdError

    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        with contextlib.suppress(QherdError):
            target(data)
    except (Exception, TooSlow) as error:
        signal.setitimer(signal.ITIMER_PROF, 0)
        frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
        place = next((f for f in reversed(frames) if "/qherd/" in f.filename), frames[-1])
        module = "-".join(Path(place.filename).with_suffix("").parts[-2:])
        saved = findings / f"{type(error).__name__}-{module}-{place.lineno}"
        if not saved.exists():
            saved.write_bytes(data)
            print(f"{saved.name}: {str(error)[:80]}\n    {place.line}", flush=True)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def stretched(data, chance):
    """With a few of its words repeated many times over, or with an odd number for one of its own."""
    words = _WORDS.findall(data) or [b" "]
    numbers = [place for place, word in enumerate(words) if word.isdigit()]
    if numbers and chance.random() < 0.4:
        words[chance.choice(numbers)] = chance.choice(_ODD_NUMBERS).encode()
        return b"".join(words)
    start = chance.randrange(len(words))
    stop = start + chance.choice((1, 1, 2, 3, 5, 9))
    piece = b"".join(words[start:stop])
    words[start:stop] = [piece * (STRETCHED_TO // len(piece)), chance.choice((b"", b"!", b"\n"))]
    return b"".join(words)


def work(name, mode, corpus, findings, seconds):
    def interrupt(*_):
        raise TooSlow

    signal.signal(signal.SIGPROF, interrupt)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    if mode == "stretch":
        from tests.fuzz.targets import TARGETS

        seeds = [path.read_bytes() for path in sorted(corpus.glob("seed-*"))]
        kept = [path.read_bytes() for path in sorted(corpus.iterdir())]
        chance, runs = random.Random(), 0
        while time.process_time() < seconds:
            data = chance.choice(chance.choice((seeds, seeds, kept)))
            attempt(TARGETS[name], stretched(data, chance), findings)
            runs += 1
        print(f"Done {runs} stretched runs", file=sys.stderr)
        return
    import atheris

    with atheris.instrument_imports(include=["qherd"]):
        from tests.fuzz.targets import TARGETS
    atheris.Setup(
        [name, str(corpus), f"-max_total_time={seconds}", f"-artifact_prefix={findings}/"],
        lambda data: attempt(TARGETS[name], data, findings),
    )
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--mode", choices=("atheris", "stretch"), help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    root, findings = options.directory, options.directory / "findings"
    findings.mkdir(parents=True, exist_ok=True)
    if options.mode:
        [name] = options.targets
        return work(name, options.mode, root / name, findings, max(options.seconds // 2, 1))
    from tests.fuzz.seeds import seeds
    from tests.fuzz.targets import TARGETS

    for name in options.targets or TARGETS:
        if not (corpus := root / name).exists():
            found = seeds(name)
            corpus.mkdir()
            for seed in found:
                (corpus / f"seed-{hashlib.sha256(seed).hexdigest()[:12]}").write_bytes(seed)
        for mode in ("atheris", "stretch"):
            argv = [sys.executable, "-m", "tests.fuzz", root, name, f"--mode={mode}"]
            argv.append(f"--seconds={options.seconds}")
            done = subprocess.run(argv, stderr=subprocess.PIPE, text=True, errors="replace")
            if done.returncode:
                return done.stderr[-2000:]
            print(f"{name}: {re.findall('Done .*', done.stderr)[-1]}", flush=True)
    return 1 if any(findings.iterdir()) else 0


if __name__ == "__main__":
    sys.exit(main())
