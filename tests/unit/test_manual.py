import re
import shlex

import pytest
import typer

import gpuyard
from gpuyard_cli.main import build_app
from gpuyard_provider.model.run_state import TRANSITIONS, Transition
from support.manual import PAGES, ROOT, blocks

on_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@on_each_page
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_each_command_in_the_manual_is_one_that_we_take():
    text = "\n".join(block for page in PAGES for block in blocks(page)).replace("\\\n", "")
    lines = re.findall(r"(?:^|-- |\$\()gpuyard ([^)\n]*)", text, re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command, words = (
            typer.main.get_command(build_app()),
            shlex.split(re.sub(r"\[.*", "", line), comments=True),
        )
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("gpuyard", words)


def test_the_job_file_in_the_manual_is_read(tmp_path):
    (tmp_path / "job.yaml").write_text(blocks("docs/jobs.md", "yaml")[0])
    assert gpuyard.read_job_file(tmp_path / "job.yaml")["env"] == {"LR": "1e-4"}


def test_each_path_in_the_contributors_map_exists():
    page = (ROOT / "docs/development.md").read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", page)
    homes = [ROOT, *(package for package in ROOT.glob("*/gpuyard*") if package.is_dir())]
    assert len(paths) > 80
    assert [path for path in paths if not any((home / path).exists() for home in homes)] == []


def test_the_contributors_map_has_the_ways_between_a_runs_states():
    page = (ROOT / "docs/development.md").read_text()
    rows = re.findall(r"^\| `([A-Z]+)` \|.*\|(.*)\|$", page, re.MULTILINE)
    shown = {(state, to) for state, following in rows for to in re.findall(r"\w+", following)}
    tables = [ways for transition, ways in TRANSITIONS.items() if transition is not Transition.GIVE_UP]
    assert shown == {
        (state.name, to.name) for ways in tables for state, to in ways.items() if state is not to
    }
