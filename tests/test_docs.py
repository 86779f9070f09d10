"""The manual's examples work."""

import re
import subprocess
import sys
from pathlib import Path

from qherd.config import ClusterSettings, parse_settings
from qherd.model.event import KINDS

DOCS = Path(__file__).parents[1] / "docs"
MANUAL = "".join(page.read_text() for page in sorted(DOCS.glob("*.md")))


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_configuration_examples_load_and_every_key_and_event_is_described():
    assert all(parse_settings(example).clusters for example in blocks(MANUAL, "toml"))
    assert [key for key in ClusterSettings.__struct_fields__ if f"`{key}`" not in MANUAL] == []
    assert [
        kind for kind in KINDS if not re.search(rf"`(\w+\.)?{kind.partition('.')[2]}`", MANUAL)
    ] == []


def test_the_python_example_runs(qherd):
    [example] = blocks((DOCS / "api.md").read_text(), "python")
    printed = subprocess.check_output([sys.executable, "-c", example], env=qherd.env, text=True)
    assert "completed b'hi\\n'" in printed
