"""Batch scripts and configuration as people save and paste them."""

import re
import subprocess

import pytest

from qherd.config import parse_settings
from qherd.model.errors import Invalid
from qherd.model.request import Options
from qherd.schedulers import SCHEDULERS, check_directives, script_options
from qherd.transport.job_script import cleaned, for_command
from tests.manual import ROOT


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("```bash\n#!/bin/sh\ntrue\n```", "line 1 .* Markdown fence"),
        ("\n    #!/bin/sh\n    #SBATCH -t 5", "line 2 .* spaces before its #!"),
        ("#!/bin/sh\n#SBATCH\u00a0-t 5", "line 2 .*no-break space"),
        ("#!/bin/sh\n#PBS -N a\u00a0\n", "line 2 .*no-break space"),
        ("#!/bin/sh\n# note\n\u00a0\n#SBATCH -t 5", "line 3 .*no-break space"),
        ("#!/bin/sh\n\n#$ \u2013t 1-5", "line 3 .*en dash"),
        ("#!/bin/sh\n#SBATCH \u2014time=5", "line 2 .*em dash"),
        ("#!/bin/sh\n#BSUB -J \u201ca b\u201d", "line 2 .*left double quotation mark"),
    ],
)
def test_a_pasted_script_is_refused_with_its_line(script, message):
    with pytest.raises(Invalid, match=message):
        cleaned(script.encode())


def test_typography_stays_where_it_is_only_text():
    script = (
        "#!/bin/sh\n# a \u2013 b\n#SBATCH -J bob\u2019s\u2013fit  # \u201cmine\u201d\n"
        '#SBATCH --comment="a \u2013\u00a0b"\necho \u201chi\u201d\n\u00a0\n'
    ).encode()
    assert cleaned(script) == cleaned(b"\xef\xbb\xbf\r\n \r\n" + script) == script


@pytest.mark.parametrize(
    ("lines", "options", "variable"),
    [
        ("#SBATCH--time=5", {"time": 300}, "SLURM_ARRAY_TASK_ID"),
        ("#SBATCH -t 5 -J bob's", {"time": 300, "name": "bob's"}, "SLURM_ARRAY_TASK_ID"),
        ("  #PBS -J 1-5", {"array": "1-5"}, "PBS_ARRAY_INDEX"),
        ("#PBS -N a \\\n  -l walltime=5:00", {"name": "a", "time": 300}, "PBS_ARRAY_INDEX"),
        ("#PBS -N a\n#PBS -t 1-5", {"name": "a", "array": "1-5"}, "PBS_ARRAYID"),
        ("  #SBATCH -t 5", {}, None),
    ],
)
def test_directives_are_read_as_their_scheduler_reads_them(lines, options, variable):
    assert script_options(f"#!/bin/sh\n{lines}\ntrue\n") == (Options(**options), variable)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("#SBATCH --time=5min", "time as '5min'"),
        ("#SBATCH -J a --array=1..5", "array as '1..5'"),
        ("#SBATCH --mem=4gigs", "memory as '4gigs'"),
        ("#PBS -l walltime=1h", "time as '1h'"),
        ("#PBS -N a\n#PBS -t 5-1", "array as '5-1'"),
        ("#$ -t 1..5", "array as '1..5'"),
        ("#BSUB -W soon", "time as 'soon'"),
    ],
)
def test_a_value_that_no_scheduler_will_check_is_not_dropped(line, words):
    with pytest.raises(Invalid, match=words):
        check_directives(f"#!/bin/sh\n{line}\ntrue\n")


def test_on_local_the_interpreter_is_kept_and_only_a_senseless_limit_is_refused(qherd):
    script = qherd.cwd / "job.sh"
    script.write_text("\n#!/bin/bash\n#SBATCH -t UNLIMITED --mem=0\necho ${BASH_VERSION:+bash}")
    assert qherd.run("submit", "--wait", "job.sh").stdout == "bash\n"
    script.write_text("#!/bin/sh\n#SBATCH --array=1..5\ntrue")
    assert "array as '1..5'" in qherd.run("submit", "job.sh", status=2).stderr


def test_no_argument_of_a_command_passes_for_a_directive():
    text = "it's\n#$ -t 1-5\n#BSUB -W 5\n#"
    script = for_command(["printf", "%s", text], "/", None).decode()
    assert {kind.directives(script) for kind in SCHEDULERS.values()} == {Options()}
    assert subprocess.check_output(["sh", "-c", script], text=True) == text


def test_a_fence_around_the_configuration_is_named():
    with pytest.raises(Invalid, match=r"line 1.*Markdown fence"):
        parse_settings("```toml\n[defaults]\n```\n")


def test_no_pattern_repeats_a_group_possessively():
    """Python 3.11.2, which Debian 12 has, matches those wrongly. An atomic group does the same."""
    sources = (ROOT / "src").rglob("*.py")
    assert [path.name for path in sources if re.search(r"\)[*+?]\+", path.read_text())] == []
