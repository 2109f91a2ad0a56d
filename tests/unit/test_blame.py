"""Who pays when a container does not start, by the engine's own words."""

from unittest.mock import Mock

import pytest

from gpuyard_protocol.model.types import Ending, Reason
from gpuyard_provider.model.run import Phase
from gpuyard_provider.runtime.errors import start_failure
from gpuyard_provider.worker.blame import Blame
from support.snapshots import run_of, task

RUNC = "runc: runc create failed: unable to start container process: error during container init: "
NOT_FOUND = "no such file or directory: OCI runtime attempted to invoke a command that was not found"
# As Podman 5.8.2 words them.
STALE_CDI = [
    f"{RUNC}failed to fulfil mount request: open /usr/lib/libcuda.so.550.54: {NOT_FOUND}",
    'setting up CDI devices: failed to inject devices: failed to stat CDI host device "/dev/nvidia0": '
    "no such file or directory",
    f"{RUNC}error running createContainer hook #0: fork/exec /usr/bin/nvidia-cdi-hook: {NOT_FOUND}",
    "setting up CDI devices: unresolvable CDI devices nvidia.com/gpu=GPU-0",
]


def blame(gpu_fault=None):
    well = {"engine": Mock(is_stopping=lambda: False), "disk": Mock(is_full=lambda: False)}
    return Blame(runtime=Mock(), gpus=Mock(fault_behind=lambda _: gpu_fault), **well)


@pytest.mark.parametrize("message", STALE_CDI)
def test_a_stale_cdi_spec_is_the_providers_failure(message):
    error, run = start_failure(message), run_of(task(0, 0), phase=Phase.TRAIN, data_image="data")
    assert error.ending.reason is Reason.PROVIDER_FAILED
    blamed = blame("gpu_failed").for_start(run, error, lost_engine=False)
    assert blamed.ending == Ending(Reason.PROVIDER_FAILED, "gpu_failed")


@pytest.mark.parametrize("command", ["train", "CDI devices", "cgroup"])
def test_a_missing_command_is_the_jobs_failure_whatever_its_name(command):
    error = start_failure(f'{RUNC}exec: "{command}": executable file not found in $PATH')
    blamed = blame().for_start(run_of(task(0, 0)), error, lost_engine=False)
    assert blamed.ending == Ending(Reason.JOB_FAILED, "cannot_start")
