"""A job's settings are defined once."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gpuyard
from support.manual import ROOT

LAST_LINE_OF_THE_MODEL = "\n\nSETTINGS:"
NEW_KEY = '    cpus: Annotated[int | None, Setting(kinds.whole_number(1, 64), "The least CPUs.")]\n'
PROBE = """
import json, typer, gpuyard
from gpuyard._request.model import validate
from gpuyard_cli.main import build_app

run = typer.main.get_command(build_app(["run"])).commands["run"]
context = run.make_context("gpuyard", ["--cpus", "8"])
try:
    validate({"cpus": 65})
except gpuyard.InputError as error:
    refusal = str(error)
print(json.dumps({
    "file": gpuyard.read_job_file("job.yaml"),
    "flag": gpuyard.apply_flags({}, context.obj.values()),
    "help": " ".join(run.get_help(context).split()),
    "schema": gpuyard.job_schema()["properties"]["cpus"],
    "sdk": [validate({"cpus": 4}), refusal],
}))
"""


def test_one_line_in_the_model_gives_a_key_a_flag_an_argument_and_a_schema(tmp_path):
    model = shutil.copytree(Path(gpuyard.__file__).parent, tmp_path / "gpuyard") / "_request/model.py"
    model.write_text(model.read_text().replace(LAST_LINE_OF_THE_MODEL, NEW_KEY + LAST_LINE_OF_THE_MODEL))
    (tmp_path / "job.yaml").write_text("CPUs: 16\n")
    env = os.environ | {"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    found = json.loads(subprocess.check_output([sys.executable, "-c", PROBE], cwd=tmp_path, env=env))
    assert "--cpus N The least CPUs." in found.pop("help")
    assert found == {
        "file": {"cpus": 16},
        "flag": {"cpus": 8},
        "schema": {"description": "The least CPUs.", "type": "integer", "minimum": 1, "maximum": 64},
        "sdk": [{"cpus": 4}, "`cpus` must be a whole number from 1 to 64."],
    }


def test_the_published_schema_is_the_models():
    published = json.loads((ROOT / "docs/job.schema.json").read_text())
    assert published == gpuyard.job_schema(), "Run tools/write_job_schema.py."
