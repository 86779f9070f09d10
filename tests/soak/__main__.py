"""python -m tests.soak --minutes 20 --seed 1"""

import argparse
import pickle
import sys
from collections import Counter
from pathlib import Path

from tests.soak.checks import CHECKS, early_and_late, events_of, pruned_unseen
from tests.soak.run import soak

_SHOWN = 10


def report(found):
    ends = Counter(e.work.state.value for _, e in events_of(found) if e.kind == "work.ended")
    figures = {
        "submissions": Counter(order.cluster for order in found.orders),
        "work ended as": ends,
        "left to a person": len(found.abandoned),
        "faults": found.faults,
        "users": found.counts,
        "Slurm's records": Counter(record.state for record in found.completions),
        "Slurm was asked": Counter(call.verb for call in found.calls),
        "nodes": Counter(call.verb for call in found.power),
        "logins": found.logins,
        "events for each subscriber": [len(stream) for stream in found.streams],
        "events pruned before anyone had them": pruned_unseen(found),
        **{f"{name}, early and late": pair for name, pair in early_and_late(found).items()},
    }
    print(f"{found.seconds:.0f} s in all")
    for name, value in figures.items():
        print(f"{name}: {dict(value) if isinstance(value, Counter) else value}")
    findings = {check.__name__: list(check(found)) for check in CHECKS}
    for name, faults in findings.items():
        print(f"{name}: {f'FAILED {len(faults)} times' if faults else 'ok'}")
        for fault in faults[:_SHOWN]:
            print(f"  {fault}")
    return any(findings.values())


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="pickle the evidence there")
    options = parser.parse_args()
    if not 0 < options.minutes <= 240:
        parser.error("--minutes must be above 0, and at most 240")
    found = soak(options.minutes * 60, options.seed)
    if options.keep:
        options.keep.write_bytes(pickle.dumps(found))
    return report(found)


if __name__ == "__main__":
    sys.exit(main())
