import contextlib
import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.harness import Qherd
from tests.labs import slurm as slurm_lab
from tests.labs import sshd as sshd_lab
from tests.labs.daemons import which

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def require(condition, reason):
    """Skips where a real server cannot run, except under CI, where that is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_programs(*programs):
    missing = [program for program in programs if not which(program)]
    require(not missing, f"not installed: {', '.join(missing)}")


def require_root():
    require(os.geteuid() == 0, "only root can do this")


def sample(path):
    """Output recorded at real sites. It belongs to others, so it is not in the repository."""
    default = Path(__file__).parents[2] / "shared" / "samples"
    found = Path(os.environ.get("QHERD_SAMPLES", default), path)
    if not found.exists():
        pytest.skip("recordings from real sites are not at hand; QHERD_SAMPLES names their folder")
    return found


@contextlib.contextmanager
def lab_directory():
    """Short enough for sockets, and open to everyone as munged demands; pytest's are neither."""
    root = Path(tempfile.mkdtemp(prefix="qh", dir="/tmp"))
    root.chmod(0o755)
    try:
        yield root
    finally:
        shutil.rmtree(root, ignore_errors=True)


@contextlib.contextmanager
def running_slurm(**options):
    require_programs(*slurm_lab.PROGRAMS)
    address = socket.gethostbyname(socket.gethostname())
    require(
        address.startswith("127."), "Slurm would not be on loopback, as this host's name is not"
    )
    if options.get("accounting"):
        require_programs(*slurm_lab.ACCOUNTING_PROGRAMS)
    with lab_directory() as root:
        lab = slurm_lab.Slurm(root, **options)
        try:
            yield lab.start()
        finally:
            lab.stop()


@contextlib.contextmanager
def running_sshd(**options):
    require_programs(*sshd_lab.PROGRAMS, options.get("shell", "bash"))
    with lab_directory() as root:
        lab = sshd_lab.Sshd(root, **options)
        try:
            yield lab.start()
        finally:
            lab.stop()


@pytest.fixture
def start_sshd():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(running_sshd(**options))


@pytest.fixture
def start_slurm():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(running_slurm(**options))


@contextlib.contextmanager
def running_qherd(env=None):
    with lab_directory() as root, contextlib.closing(Qherd(root, env)) as qherd:
        yield qherd


@pytest.fixture
def qherd():
    with running_qherd() as started:
        yield started


@pytest.fixture(scope="module")
def _module_slurm():
    with running_slurm() as lab:
        yield lab


@pytest.fixture
def slurm(_module_slurm):
    """Has no accounting, and no active job."""
    yield _module_slurm
    _module_slurm.clear()


@pytest.fixture
def sshd(slurm, start_sshd):
    """A login node of `slurm`."""
    return start_sshd(env={"SLURM_CONF": slurm.conf})


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps a file's tests in one worker, so that they share its labs."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def write_program(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)
