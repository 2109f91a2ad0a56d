"""What a run's next container is."""

from dataclasses import astuple, replace

from gpuyard_protocol.model.causes import Cause
from gpuyard_protocol.model.types import Reason
from gpuyard_provider.host.machine import Device, Machine
from gpuyard_provider.model.fleet import hosts_of
from gpuyard_provider.model.run import Phase, Run, RunError
from gpuyard_provider.model.runtime import Grant, Limits, Step
from gpuyard_provider.storage.run_files import RunFiles
from gpuyard_provider.worker.images import image_named
from gpuyard_provider.worker.job_spec import Brief


def step_of(run: Run, brief: Brief, machine: Machine, files: RunFiles) -> Step:
    spec, devices = brief.spec, machine.among(set(run.devices))
    if len(devices) < len(run.devices):
        cause = Cause.HOST_LOST if run.needs else Cause.GPU_LOST
        raise RunError(Reason.PROVIDER_FAILED, cause, "the machine no longer has the job's GPUs")
    hosts = hosts_of(run.devices) if run.needs else ()
    gpus = sum(not device.is_cpu for device in devices) // (len(hosts) or 1)
    facts = {"JOB": run.job, "TASK": run.task, "ATTEMPT": run.attempt, "GPU_COUNT": gpus}
    env = _screen_variables(*brief.sealed.screen) if brief.sealed.screen else {}
    env |= spec.env | brief.sealed.secrets | {f"GPUYARD_{name}": str(value) for name, value in facts.items()}
    if hosts:
        means = (env, Grant(nvidia=run.devices[:gpus]), _smallest_share(devices) * (run.size // len(hosts)))
    else:
        means = (env, machine.grant(run.devices), machine.limits(run.size))
    if run.phase is Phase.DATA:
        image = image_named(run.data_image)
        step = Step(
            run.key, run.phase, image, spec.data_command, *means, fills=files.fills("data"), hosts=hosts[:1]
        )
    else:
        step = Step(
            run.key,
            run.phase,
            image_named(run.train_image),
            spec.command,
            *means,
            setup=spec.setup,
            entrypoint=spec.entrypoint,
            fills=files.fills("code", "checkpoint", *([] if run.data_image else ["data"])),
            hosts=hosts,
        )
    return replace(step, shell=spec.shell, login=brief.sealed.logins.get(step.image.registry))


def _smallest_share(devices: list[Device]) -> Limits:
    return Limits(*map(min, zip(*(astuple(device.share) for device in devices if device.share), strict=True)))


def _screen_variables(columns: int, lines: int) -> dict[str, str]:
    """A program with no terminal sizes its progress bar by these. tqdm reads only its own."""
    return {"COLUMNS": str(columns), "LINES": str(lines), "TQDM_NCOLS": str(columns - 1)}
