"""Reaching a real Slurm through a real sshd, however the account and the route are set up."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import write_program
from tests.labs.daemons import until
from tests.labs.relay import Relay
from tests.labs.sshd import make_key, users_master
from tests.labs.terminal import Terminal

SLURM_PROGRAMS = ("squeue", "scontrol", "sbatch", "scancel", "sacct")
PASSWORDS_ONLY = {"AuthenticationMethods": "password", "PasswordAuthentication": "yes"}


@pytest.fixture
def login_node(slurm, start_sshd):
    return lambda env=None, **options: start_sshd(
        env={"SLURM_CONF": slurm.conf, **(env or {})}, **options
    )


def sees_a_held_job(qherd, slurm):
    job = slurm.sbatch("--hold")
    qherd.wait_status("ok")
    return qherd.wait_state(f"lab:{job}", "held")


def hide_slurm(root):
    """A directory of working commands, and a PATH on which they are broken."""
    for name in SLURM_PROGRAMS:
        write_program(root / "real" / name, f'exec {shutil.which(name)} "$@"')
        write_program(root / "hidden" / name, "exit 127")
    return root / "real", f"{root}/hidden:/usr/bin:/bin"


def test_all_polls_share_one_compressed_connection(qherd, slurm, sshd):
    qherd.watch(sshd, interval="100ms")
    qherd.wait_polls(10)
    assert (sshd.connections, qherd.cluster().logins) == (1, 1)
    [master] = qherd.masters()
    assert "Compression=yes" in master.cmdline()
    qherd.run("stop")
    until(lambda: not qherd.masters())


@pytest.mark.parametrize("shell", ["bash", "tcsh", "dash"])
def test_banners_profiles_and_variables_change_nothing(qherd, slurm, login_node, tmp_path, shell):
    (tmp_path / "banner").write_text("JOBID|1|RUNNING\n" * 14)
    variables = {
        "SQUEUE_FORMAT": "%i",
        "SQUEUE_STATES": "R",
        "SQUEUE_PARTITION": "maint",
        "SQUEUE_USERS": "nobody",
        "SCANCEL_PARTITION": "maint",
        "SLURM_TIME_FORMAT": "relative",
        "SLURM_CLUSTERS": "elsewhere",
        "TZ": "America/New_York",
        "LANG": "C",
    }
    sshd = login_node(variables, shell=shell, Banner=tmp_path / "banner")
    for profile in (".bashrc", ".profile", ".cshrc", ".login"):
        (sshd.home / profile).write_text("printf 'Welcome 42'\nsh -c 'printf warning >&2'\n")
    qherd.watch(sshd)
    job = sees_a_held_job(qherd, slurm).job.job
    assert abs((qherd.cluster().observed_at - job.submitted_at).total_seconds()) < 60
    assert qherd.client.cancel(job.ref)[0].ok
    assert qherd.run("submit", "--wait", "--", "echo", "hi").stdout == "hi\n"


@pytest.mark.parametrize(
    ("shell", "profile", "line"),
    [("bash", ".bash_profile", "PATH={}:$PATH"), ("tcsh", ".login", "setenv PATH {}:$PATH")],
)
def test_a_scheduler_on_only_the_login_path(
    qherd, slurm, login_node, tmp_path, shell, profile, line
):
    real, path = hide_slurm(tmp_path)
    sshd = login_node({"PATH": path}, shell=shell)
    (sshd.home / profile).write_text(line.format(real) + "\n")
    qherd.watch(sshd)
    assert sees_a_held_job(qherd, slurm)


def test_a_scheduler_behind_module_load(qherd, slurm, login_node, tmp_path):
    real, path = hide_slurm(tmp_path)
    sshd = login_node({"PATH": path})
    (sshd.home / ".bashrc").write_text(
        f'module() {{ [ "$2" = slurm ] && export PATH={real}:$PATH || {{ echo no $2 >&2; false; }}; }}\n'
        "export -f module\n"
    )
    qherd.watch(sshd)
    assert "found no working scheduler" in until(lambda: qherd.cluster().error)
    assert "FAILED  scheduler" in (report := qherd.run("doctor", status=1).stdout)
    assert "module load slurm" in report
    qherd.configure(clusters={"lab": sshd.settings | {"setup": "module load slrum"}})
    assert "no slrum" in until(lambda: qherd.cluster().error)
    qherd.configure(
        clusters={"lab": sshd.settings | {"setup": "module load slurm", "interval": "1s"}}
    )
    assert sees_a_held_job(qherd, slurm)
    assert sshd.connections == 1


def test_a_wrapper_that_takes_fewer_options_is_named_and_can_be_bypassed(
    qherd, slurm, login_node, tmp_path
):
    write_program(tmp_path / "squeue", "echo 'usage: squeue [-u]'")
    sshd = login_node({"PATH": f"{tmp_path}:/usr/bin:/bin"})
    qherd.watch(sshd)
    report = qherd.run("doctor", "lab", status=1).stdout
    assert "usage: squeue" in report and "`commands`" in report
    commands = {"squeue": shutil.which("squeue"), "sqeue": "x"}
    qherd.configure(clusters={"lab": sshd.settings | {"commands": commands, "interval": "1s"}})
    assert sees_a_held_job(qherd, slurm)
    assert "sqeue" in qherd.run("queues").stderr


@pytest.mark.parametrize("sessions", [1, 10])
def test_many_commands_at_once_need_no_new_login(qherd, slurm, login_node, sessions):
    sshd = login_node(MaxSessions=sessions)
    client = qherd.watch(sshd, interval="200ms")
    jobs = [slurm.sbatch("--hold") for _ in range(12)]
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda job: client.cancel(f"lab:{job}")[0], jobs))
    assert [result.detail for result in results] == ["cancelled"] * 12
    assert sshd.connections == 1
    assert [event.kind for event in client.events("lab", kind="cluster")] == ["cluster.ok"]


def test_an_unknown_or_changed_host_key_needs_a_person(qherd, sshd, tmp_path):
    sshd.known_hosts.write_text("")
    qherd.watch(sshd, interval="100ms")
    assert "Host key verification failed" in qherd.wait_status("needs_login").error
    qherd.run("stop")
    sshd.known_hosts.write_text(f"lab {make_key(tmp_path / 'other')}")
    sshd.config.write_text(sshd.client_config(StrictHostKeyChecking="no"))
    qherd.start()
    assert "qherd login lab" in qherd.wait_status("needs_login").error
    assert sshd.logged("Accepted publickey") == 0


def test_a_refused_login_is_tried_once_even_across_a_crash(qherd, login_node, sshd):
    refusing = login_node(alias="closed", **PASSWORDS_ONLY)
    tables = {"closed": refusing.settings, "lab": sshd.settings}
    qherd.configure(defaults={"interval": "100ms"}, clusters=tables)
    for _ in range(2):
        qherd.start()
        qherd.wait_status("needs_login", "closed")
        qherd.client.jobs(fresh=True)
        qherd.wait_polls(10)
        qherd.kill()
    assert (refusing.connections, refusing.logged("Failed password")) == (1, 0)


def test_reuse_only_never_logs_in_but_takes_the_users_master(qherd, slurm, sshd):
    sshd.config.write_text(sshd.client_config(ControlPath=sshd.root / "%r-master"))
    qherd.watch(sshd, interval="100ms", reuse_only=True)
    qherd.wait_status("needs_login")
    assert sshd.connections == 0
    with users_master(sshd) as master:
        assert sees_a_held_job(qherd, slurm)
        qherd.run("stop")
        assert master.poll() is None and sshd.connections == 1


def test_login_asks_in_the_terminal_and_the_server_reuses_it(qherd, slurm, login_node, sshd):
    guarded = login_node(alias="guarded", passphrase="one time code")
    guarded.known_hosts.write_text("")
    qherd.configure(
        defaults={"interval": "200ms"}, clusters={"guarded": guarded.settings, "lab": sshd.settings}
    )
    qherd.start()
    qherd.wait_status("needs_login", "guarded")

    def log_in(*questions):
        terminal = Terminal(qherd, "login", "guarded")
        for prompt, text in (*questions, ("Enter passphrase", "one time code")):
            terminal.answer(prompt, text)
        status, screen = terminal.finish()
        assert status == 0 and "guarded is ok: slurm" in screen

    log_in(("continue connecting", "yes"))
    qherd.kill()
    qherd.start()
    qherd.wait_polls(3, "guarded")
    assert guarded.logged("Accepted publickey") == 1

    guarded.cut()
    qherd.wait_status("needs_login", "guarded")
    connections = guarded.connections
    qherd.wait_polls(5)
    assert guarded.connections == connections and qherd.cluster().status == "ok"
    log_in()


def test_a_lost_master_is_replaced_once_and_counted(qherd, sshd):
    qherd.watch(sshd, interval="100ms")
    qherd.wait_status("ok")
    [master] = qherd.masters()
    master.kill()
    until(lambda: qherd.cluster().logins == 2)
    qherd.wait_polls(10)
    assert (sshd.connections, qherd.cluster().logins) == (2, 2)


def test_a_half_open_connection_is_noticed_and_a_users_master_is_spared(qherd, slurm, sshd):
    with contextlib.closing(Relay(sshd.port)) as relay:
        sshd.config.write_text(
            sshd.client_config(Port=relay.port, ControlPath=sshd.root / "master")
        )
        with users_master(sshd) as master:
            qherd.watch(sshd, interval="200ms", timeout="3s")
            for logins in (1, 2):
                qherd.wait_status("ok")
                relay.go_silent()
                assert "no answer within 3 s" in qherd.wait_status("unreachable").error
                assert qherd.wait_status("ok").logins == logins
            assert master.poll() is None and len(qherd.masters()) == 1


def test_a_network_fault_is_retried(qherd, sshd):
    sshd.stop()
    qherd.watch(sshd, interval="200ms")
    assert "Connection refused" in qherd.wait_status("unreachable").error
    assert "FAILED  ssh" in qherd.run("doctor", status=1).stdout
    sshd.start()
    qherd.wait_status("ok")


def test_a_jump_host_keeps_its_own_settings(qherd, slurm, sshd, start_sshd):
    jump = start_sshd(alias="gate")
    sshd.config.write_text(sshd.client_config(ProxyJump="gate") + jump.client_config())
    qherd.watch(sshd)
    assert sees_a_held_job(qherd, slurm) and jump.connections == 1
    jump.stop()
    error = until(lambda: "through gate" in (qherd.cluster().error or "") and qherd.cluster().error)
    assert f"port {jump.port}" in error


def test_a_jump_host_that_wants_a_password_is_sent_none(qherd, sshd, start_sshd):
    jump = start_sshd(alias="gate", **PASSWORDS_ONLY)
    sshd.config.write_text(sshd.client_config(ProxyJump="gate") + jump.client_config())
    qherd.watch(sshd, interval="100ms")
    assert "gate's password" in qherd.wait_status("needs_login").error
    assert (jump.connections, jump.logged("Failed password"), sshd.connections) == (1, 0, 0)
