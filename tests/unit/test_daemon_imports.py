import subprocess
import sys

UNWANTED = (
    *("gpuyard", "gpuyard_stats", "gpuyard_provider.fleet", "gpuyard_provider.runtime.kubernetes"),
    *("kubernetes", "boto3", "sqlalchemy", "fastapi", "prometheus_client"),
)


def test_the_daemon_of_a_single_host_imports_no_fleet_no_client_and_no_server_until_it_needs_one():
    modules = "gpuyard_provider.daemon.main, gpuyard_provider.runtime.docker.runtime"
    code = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in UNWANTED if name in imported] == []
