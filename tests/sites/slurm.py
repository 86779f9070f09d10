"""A live Slurm, with accounting, behind a real sshd."""

import contextlib
from types import SimpleNamespace

from tests.conftest import running_slurm, running_sshd


@contextlib.contextmanager
def running():
    with running_slurm(accounting=True) as lab, running_sshd(env={"SLURM_CONF": lab.conf}) as login:
        yield SimpleNamespace(
            settings=login.settings,
            home=login.home,
            queue="batch",
            node="n2",
            outage=lab.slurmctld.frozen,
        )
