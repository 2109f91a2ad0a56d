"""What the SDK shows of itself, and that the command line needs no more."""

import ast
import subprocess
import sys
from pathlib import Path

import gpuyard
import gpuyard_cli
from support.manual import ROOT


def modules_after(script):
    script = f"import sys; {script}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def private_uses(source):
    """Attributes with a leading underscore, of anything but `self`."""
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) != "self"
    ]


def test_a_type_checker_and_a_program_get_the_same_public_names():
    typed = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(gpuyard.__file__).read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert sorted(typed) == dir(gpuyard) == sorted(gpuyard.__all__)
    for name, module in typed.items():
        assert getattr(gpuyard, name) is getattr(sys.modules[module], name)
    assert not hasattr(gpuyard, "Session")


def test_the_manual_has_each_public_name_and_method():
    classes = (gpuyard.Market, gpuyard.Job, gpuyard.Sweep, gpuyard.Wallet)
    methods = [f".{name}" for kind in classes for name in vars(kind) if not name.startswith("_")]
    page = (ROOT / "docs/sdk.md").read_text()
    assert [name for name in (*gpuyard.__all__, *methods) if name not in page] == []


def test_the_command_line_touches_no_private_attribute_of_another_object():
    assert private_uses("job._log.pages(self._follow)") == ["job._log"]
    sources = {path: path.read_text() for path in Path(gpuyard_cli.__file__).parent.rglob("*.py")}
    assert len(sources) > 30
    assert {path: uses for path, source in sources.items() if (uses := private_uses(source))} == {}


def test_every_error_derives_from_one():
    errors = [getattr(gpuyard, name) for name in gpuyard.__all__ if name.endswith("Error")]
    assert len(errors) > 1
    assert all(issubclass(error, gpuyard.Error) for error in errors)


def test_importing_the_sdk_loads_nothing_more():
    assert {name for name in modules_after("import gpuyard") if "gpuyard" in name} == {"gpuyard"}


def test_importing_all_of_the_sdk_writes_nothing(home):
    assert "gpuyard._sweep.sweep" in modules_after("from gpuyard import *")
    assert not home.exists()


def test_the_command_s_help_needs_no_heavy_library():
    loaded = modules_after("from gpuyard_cli.main import execute; execute(['--help'])")
    assert "typer" in loaded
    assert not {"eth_account", "pydantic", "httpx", "docker", "rich"} & loaded
