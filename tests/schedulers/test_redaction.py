"""What a recording keeps of an answer, and what it does not."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict

from qherd.model.command import Reply
from qherd.model.job import Job, JobState
from qherd.schedulers import SCHEDULERS
from qherd.schedulers.gridengine import accounting, details
from qherd.schedulers.pbs import Pbs
from qherd.schedulers.redaction import REMOVED, Redactor
from qherd.schedulers.slurm import machines as slurm_machines
from qherd.schedulers.torque import Torque, showq
from tests.conftest import sample
from tests.schedulers import test_gridengine, test_lsf
from tests.schedulers.pbs_replies import NOW, adapter, observe

EVENT = "Mon Jan  5 10:00:00: Submitted\n"
SECRETS = [
    ("pbs", "    Variable_List = A=1,\n\tB=777\n    x = 777\n\n777", "\n    project = p\n"),
    ("pbs", "    Submit_arguments = -v A=two 777 job.sh", "\n    project = p\n"),
    ("pbs", '  "Variable_List":{\n    "A":777\n  },', '\n  "project":"p"'),
    ("torque", "<Variable_List>A=</Job>777\n777", "</Variable_List><etime>5</etime>"),
    ("torque", "<submit_args>-v A=777", "</submit_args>"),
    ("gridengine", "<JB_env_list><VA_value>777</VA_value>", "</JB_env_list>"),
    ("gridengine", "<JB_context><VA_value>777</VA_value>", "</JB_context>"),
    ("gridengine", "submit_cmd   qsub -v A=777\n777", "\nru_wallclock  5\n"),
    ("gridengine", "submit_cmd_line   qsub -v A=777", "\n"),
    ("lsf", '"JOB_NAME":"#!\\/bin\\/sh;A=\\"777\\";777', '[3]",\n"STAT":"RUN"'),
    ("lsf", "Job <1>, Job Name <run 777 >x;777", ">, User <b>"),
    ("lsf", f"User <b>, Comm\n{' ' * 21}and <a>, b <777;7\n{' ' * 21}77", f">\n{EVENT}"),
]


def redactor(kind="pbs", user="ann"):
    return Redactor(SCHEDULERS[kind].privacy, user, f"/home/{user}").redact


@pytest.mark.parametrize(("kind", "secret", "rest"), SECRETS)
def test_secrets_are_removed_wherever_the_answer_ends(kind, secret, rest):
    whole = redactor(kind)(secret + rest)
    assert len(whole.partition(REMOVED)[2]) == len(rest)
    for length in range(len(secret + rest) + 1):
        assert "7" not in redactor(kind)((secret + rest)[:length])


def test_pseudonyms_keep_their_shape_and_hold_for_one_recording_only():
    text = "Zebrafish_12 höst.example.org Zebrafish"
    once = redactor()(text)
    assert re.fullmatch(r"([A-Z][a-z]{8})_12 [a-z][à-ü][a-z]{2}\.[a-z]{7}\.[a-z]{3} \1", once)
    assert once != redactor()(text) and not {"Zebrafish", "example"} & set(re.split(r"\W|_", once))


@pytest.mark.parametrize(
    "address", ["192.168.100.200", "ip-10-100-200-196", "2001:db8::8329", "00:1a:2b:3c:4d:5e"]
)
def test_addresses_are_replaced(address):
    hidden = redactor()(f"12.{address} 94:20:20:45 Version: 6.1.1.1")
    assert re.sub("[a-z]", "", address) not in re.sub("[a-z]", "", hidden)
    assert hidden.startswith("12.") and hidden.endswith(" 94:20:20:45 Version: 6.1.1.1")


def test_a_name_that_is_one_of_the_schedulers_words_is_replaced_only_as_a_name():
    text = "Job_Name = queue\nqueue = 1\nJob_Owner = state@n1\njob_state = R\nno state /a/queue\n"
    assert re.fullmatch(
        r"Job_Name = (?!queue)(\w+)\nqueue = 1\nJob_Owner = (?!state)(\w+)@\w1\njob_state = R\n"
        r"no \2 /\w/\1\n",
        redactor(user="state")(text),
    )


@given(st.text(), st.booleans())
def test_json_stays_json(name, ascii_only):
    hidden = redactor("lsf")(json.dumps({"USER": name}, ensure_ascii=ascii_only))
    assert list(json.loads(hidden)) == ["USER"]


def outcomes(text):
    numbers = re.findall(r"jobnumber +(\d+)", text.decode())
    known = [Job(cluster="c", id=n, name="", user="", state=JobState.UNKNOWN) for n in numbers]
    return accounting.parse_outcomes("c", known, [Reply(0, text)])


READERS = {
    "pbspro/qstat-f": lambda text: observe(adapter(Pbs), jobs=text).jobs,
    "pbspro/qstat-a": lambda text: observe(adapter(Pbs, listing="light"), jobs=text).jobs,
    "pbspro/qstat-Qf-json": lambda text: observe(adapter(Pbs), queues=text).queues,
    "torque/qstat-x": lambda text: observe(adapter(Torque), jobs=text).jobs,
    "torque/qstat-a": lambda text: observe(adapter(Torque, listing="light"), jobs=text).jobs,
    "torque/qstat-Qf": lambda text: observe(adapter(Torque), queues=text).queues,
    "torque/pbsnodes-x/*.xml": lambda text: observe(adapter(Torque), pbsnodes=text).nodes,
    "torque/showq": lambda text: showq.parse(text.decode(), NOW).values(),
    "gridengine/qstat-xml": lambda text: test_gridengine.observe(text).jobs,
    "gridengine/qstat-f-xml": lambda text: test_gridengine.observe(text).jobs,
    "gridengine/qstat-j-xml": lambda text: details.parse_details(Reply(0, text)).values(),
    "gridengine/qhost-xml": lambda text: test_gridengine.observe(hosts=text).nodes,
    "gridengine/qacct": outcomes,
    "lsf/bjobs-json/mkwind-*": lambda text: test_lsf.observe(text).jobs,
    "lsf/bqueues": lambda text: test_lsf.observe(queues=text).queues,
    "lsf/bhosts": lambda text: test_lsf.observe(hosts=text).nodes,
    "slurm/scontrol-show-partition/ood-*": lambda text: slurm_machines.parse_partitions(
        "c", text.decode()
    ),
    "slurm/scontrol-show-node": lambda text: [
        slurm_machines.parse_node("c", row) for row in slurm_machines.node_rows(text)
    ],
}


def facts(record):
    """All but the free text."""
    return {
        name: value
        for name, value in asdict(record).items()
        if name in ("state", "native_state", "status", "section")
        or not isinstance(value, str | tuple | dict)
    }


def names(record):
    fields = ("user", "account", "workdir", "stdout", "script") + ("name",) * isinstance(
        record, Job
    )
    return {field: getattr(record, field, None) or "" for field in fields}


@pytest.mark.parametrize("pattern", READERS)
def test_samples_parse_as_before_without_their_names(pattern):
    folder, _, files = re.match(r"(\w+/[\w-]+)(/(.*))?", pattern).groups()
    paths = sorted(sample(folder).glob(files or "*"))
    assert paths
    for path in paths:
        raw = path.read_bytes()
        hidden = redactor(re.match("[a-z]+", folder)[0].removesuffix("pro"))(raw.decode())
        assert not re.search("PBS_O_|VA_value|SGE_PREFIX", hidden)
        pairs = zip(READERS[pattern](raw), READERS[pattern](hidden.encode()), strict=True)
        for before, after in pairs:
            assert facts(after) == facts(before)
            for field, name in names(before).items():
                words = set(re.findall(r"(?<![$%\w])[A-Za-z]{3,}", name)) - {"NONE", "sge"}
                assert not words & set(re.findall("[A-Za-z]+", names(after)[field])), path
