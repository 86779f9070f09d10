"""The manual is whole, and its examples of configuration and of Python work."""

import re
import subprocess
import sys

import click

from qherd.cli.main import qherd as command_line
from qherd.config import ClusterSettings, parse_settings
from qherd.model.event import KINDS
from tests.manual import MANUAL, PAGES, blocks

CONTEXT = click.Context(command_line)
COMMANDS = {
    name: command_line.get_command(CONTEXT, name) for name in command_line.list_commands(CONTEXT)
}


def test_the_configuration_examples_load():
    examples = blocks(MANUAL, "toml")
    assert examples and parse_settings("") not in map(parse_settings, examples)


def test_every_key_event_and_command_is_described():
    keys = ClusterSettings.__struct_fields__
    assert [key for key in keys if f"`{key}`" not in MANUAL] == []
    assert [k for k in KINDS if not re.search(rf"`(\w+\.)?{k.partition('.')[2]}`", MANUAL)] == []
    assert [name for name in COMMANDS if not re.search(rf"(`|qherd ){name}\b", MANUAL)] == []


def test_commands_in_the_running_text_exist_with_their_options():
    mentions = re.findall(r"`qherd ([a-z][^`]*)`", MANUAL)
    assert mentions
    for mention in mentions:
        name, *words = mention.split()
        command = COMMANDS[name]
        if isinstance(command, click.Group) and words and words[0].isalpha():
            command = command.commands[words[0]]
        known = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= {*known, "--help"}, mention


def test_links_lead_somewhere():
    for page in PAGES.values():
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, path, anchor)


def test_the_python_example_runs(qherd):
    [example] = blocks(PAGES["api.md"].read_text(), "python")
    printed = subprocess.check_output([sys.executable, "-c", example], env=qherd.env, text=True)
    assert "completed b'hi\\n'" in printed
