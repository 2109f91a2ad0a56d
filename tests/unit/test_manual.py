import re
import shlex

import pytest
import typer

import gpuyard
from gpuyard_cli.main import build_app
from support.manual import PAGES, blocks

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
