"""A live Grid Engine behind a real sshd."""

import contextlib
import shlex
from pathlib import Path
from types import SimpleNamespace

from tests.conftest import lab_directory, require, require_programs, require_root
from tests.labs import gridengine, sshd


@contextlib.contextmanager
def running(**options):
    """The options are the sshd's, which is started in the lab's namespaces for each connection."""
    require_root()
    require_programs(*gridengine.PROGRAMS, *sshd.PROGRAMS)
    require(gridengine.PACKAGES.is_dir(), f"no Grid Engine in {gridengine.PACKAGES}; see .ci/run")
    Path("/run/sshd").mkdir(exist_ok=True)
    with lab_directory() as root:
        lab = gridengine.GridEngine(root / "cell", root / "home")
        env = {**lab.env, "TZ": "EST5", **options.pop("env", {})}
        login = sshd.Sshd(root, env=env, **options)
        try:
            lab.start()
            server = [login.daemon.argv[0], "-i", "-f", f"{root}/sshd_config", "-E", "/dev/null"]
            proxy = shlex.join([*lab.enter, *server])
            login.config.write_text(login.client_config(ProxyCommand=proxy))
            yield SimpleNamespace(
                settings=login.settings,
                home=login.home,
                queue=gridengine.QUEUE,
                node=gridengine.HOST,
                outage=lab.frozen,
                lab=lab,
            )
        finally:
            lab.stop()
