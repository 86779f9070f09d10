"""A policy in a process of its own, which prints each job as it is submitted and as it ends.

QHERD_URL=http://127.0.0.1:8642 QHERD_TOKEN=$(qherd token) python examples/watch_policy.py
"""

import os
import signal

from qherd import Policy


class Announcer(Policy):
    events = ("job_submitted", "job")

    def on_state(self, state):
        print(f"{len(state.jobs)} jobs so far", flush=True)

    def on_job_submitted(self, event):
        print(event.seq, event.job.ref, "submitted", flush=True)

    def on_job(self, event):
        if event.kind == "job.ended":
            print(event.seq, event.job.ref, event.job.state, flush=True)


if __name__ == "__main__":
    policy = Announcer()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: policy.shutdown())
    policy.run(os.environ["QHERD_URL"], os.environ["QHERD_TOKEN"], retry_delay=1, tries=60)
