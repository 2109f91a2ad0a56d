import subprocess
import sys

import gpuyard


def test_the_sdk_exports_exactly_its_public_names():
    assert sorted(name for name in vars(gpuyard) if not name.startswith("_")) == sorted(gpuyard.__all__)


def test_every_error_derives_from_one():
    errors = [getattr(gpuyard, name) for name in gpuyard.__all__ if name.endswith("Error")]
    assert len(errors) > 1
    assert all(issubclass(error, gpuyard.Error) for error in errors)


def test_importing_the_sdk_writes_nothing(home):
    subprocess.run([sys.executable, "-c", "import gpuyard"], check=True)
    assert not home.exists()


def test_the_command_s_help_needs_no_heavy_library():
    script = "import sys; from gpuyard_cli.main import execute; execute(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "typer" in loaded.split()
    assert not {"eth_account", "pydantic", "httpx", "docker", "rich"} & set(loaded.split())
