import pytest

from qherd.config import load_settings, parse_settings
from qherd.model.errors import Invalid
from qherd.model.units import format_duration, format_size, parse_duration, parse_size

TEXT = '[defaults]\ninterval = "2m"\nsetup = "x"\n\n[clusters.a]\nssh = "é"\n\n[clusters.b]\ninterval = "1h30m"\n'


def test_a_clusters_own_value_wins_over_the_default():
    clusters = parse_settings(TEXT).clusters
    assert {name: (c.interval, c.setup) for name, c in clusters.items()} == {
        "local": (120, None),
        "a": (120, "x"),
        "b": (5400, "x"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[clusters.a]\nintervall = "1s"', "clusters.a.intervall: unknown key"),
        ("[clusters.a]\ninterval = 60", "clusters.a.interval: '60' is not a duration"),
        ('[defaults]\ntimeout = "0s"', "defaults.timeout: .* more than zero"),
        ('[clusters.a]\nscheduler = "condor"', "clusters.a.scheduler: .*condor"),
        ("[clusters.a]\nmax_jobs = 0", "clusters.a.max_jobs"),
        ('[clusters.a]\nssh = "-p 22 host"', "clusters.a.ssh"),
        ('[clusters.local]\nssh = "host"', "clusters.local.ssh"),
        ('[clusters."a:b"]', "cannot name a cluster"),
        ('[clusters]\nssh = "host"', "clusters.ssh: expected a table"),
        (
            '[sources.s]\nwatch = "atlsa"\npolicy = { kind = "static", max = 1 }\n'
            'infrastructure = { kind = "process", command = ["x"] }',
            "sources.s.watch: it needs the cluster 'atlsa'",
        ),
        ("[cluster.a]", "cluster: unknown key"),
        ("[clusters.a]\nssh = host", "line 2"),
    ],
)
def test_a_fault_is_named_with_its_key(text, message):
    with pytest.raises(Invalid, match=message):
        parse_settings(text)


def test_files_as_editors_save_them(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert load_settings(path) == parse_settings(TEXT)
    for content, message in (
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (b"#" * 2**21, "limit of 1 MB"),
    ):
        path.write_bytes(content)
        with pytest.raises(Invalid, match=message):
            load_settings(path)


def test_units():
    assert [parse_duration(text) for text in ("90s", "1.5 Hours", "2-01:00:00", "5 min")] == [
        90,
        5400,
        176_400,
        300,
    ]
    assert [parse_size(text) for text in ("8G", "1.5gib", "512 MB")] == [8 << 30, 3 << 29, 1 << 29]
    assert (format_duration(3720), format_duration(-61), format_size(3 << 29)) == (
        "1h2m",
        "-1m1s",
        "1.5G",
    )
    for parse, text in ((parse_duration, "1:30"), (parse_size, "4000"), (parse_size, "1,5G")):
        with pytest.raises(Invalid):
            parse(text)


def test_changes_apply_at_once_and_a_broken_file_leaves_the_old_in_force(qherd):
    def cpus():
        done = qherd.run("queues", "--csv")
        return done.stdout.splitlines()[1].split(",")[9], done.stderr

    qherd.configure(clusters={"local": {"cpus": 5}})
    assert cpus() == ("5", "")
    pid = qherd.client.server().pid
    qherd.configure(clusters={"local": {"cpus": "many"}})
    count, warning = cpus()
    assert count == "5" and "clusters.local.cpus" in warning
    qherd.configure(clusters={"local": {"cpus": 7}})
    assert qherd.client.queues(fresh=True)[0].cpus == 7 and qherd.client.server().pid == pid

    qherd.run("stop")
    qherd.configure(clusters={"local": {"cpus": "many"}})
    assert "clusters.local.cpus" in qherd.run("queues", status=1).stderr
    assert "clusters.local.cpus" in qherd.run("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("value", "cause"), [('\u00a0"60s"', "no-break space"), ("\u201c60s\u201d", "left double quot")]
)
def test_a_pasted_character_that_looks_plain_is_named(value, cause):
    with pytest.raises(Invalid, match=f"line 2.*{cause}"):
        parse_settings(f"[defaults]\r\ninterval ={value}\r\n")
