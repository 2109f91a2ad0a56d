"""The settings of a container that runs a stranger's code."""

from dataclasses import dataclass
from typing import Any

from gpuyard_provider.runs import Phase
from gpuyard_provider.runtime.interface import Step

MOST_PROCESSES = 4096

# What stays lets root own files and change user inside the container, as package managers do.
_DROPPED = [
    "AUDIT_WRITE",
    "FSETID",
    "MKNOD",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETPCAP",
    "SYS_CHROOT",
]


@dataclass(frozen=True)
class Sandbox:
    network: str
    log_limit: int


def folders(phase: Phase) -> dict[str, bool]:
    """The run's folders that this phase sees, and whether it can write to each."""
    return {"data": True} if phase is Phase.DATA else {"data": False, "output": True, "checkpoint": True}


def container_config(
    step: Step, sandbox: Sandbox, volume_prefix: str, labels: dict[str, str]
) -> dict[str, Any]:
    config: dict[str, Any] = {
        "Image": str(step.image),
        "Labels": labels,
        # An image's own NVIDIA_VISIBLE_DEVICES=all would get every GPU where nvidia is the default runtime.
        "Env": [
            *(f"{name}={value}" for name, value in step.env.items()),
            f"NVIDIA_VISIBLE_DEVICES={','.join(step.gpus) or 'none'}",
        ],
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGTERM",
        "HostConfig": {
            "Init": True,  # Process 1 ignores a SIGTERM that it has no handler for.
            "NetworkMode": "none" if sandbox.network == "none" else "bridge",
            "CapDrop": _DROPPED,
            "SecurityOpt": ["no-new-privileges"],
            "Memory": step.memory,
            "MemorySwap": step.memory,
            "ShmSize": step.memory // 2,
            "NanoCpus": max(int(step.cpus * 1e9), 10**7),
            "PidsLimit": MOST_PROCESSES,
            "LogConfig": {
                "Type": "json-file",
                "Config": {"max-size": str(sandbox.log_limit), "max-file": "2"},
            },
            "DeviceRequests": [{"DeviceIDs": step.gpus, "Capabilities": [["gpu"]]}] if step.gpus else [],
            "Mounts": [
                {
                    "Type": "volume",
                    "Source": f"{volume_prefix}-{folder}",
                    "Target": f"/{folder}",
                    "ReadOnly": not writable,
                    "VolumeOptions": {"Labels": labels, "NoCopy": True},
                }
                for folder, writable in folders(step.phase).items()
            ],
        },
    }
    if isinstance(step.command, str):
        config |= {"Entrypoint": ["/bin/sh", "-ec"], "Cmd": [step.command]}
    elif step.command:
        config["Cmd"] = list(step.command)
    return config
