"""The systemd unit that keeps the daemon running."""

import re
import sys
from pathlib import Path

from gpuyard_protocol.errors import InputError
from gpuyard_provider.config import ProviderConfig, ProviderFiles
from gpuyard_provider.daemon.main import FAREWELL_SECONDS


def unit_name(files: ProviderFiles) -> str:
    return f"gpuyard-{re.sub(r'[^A-Za-z0-9_.-]', '_', files.config.stem)}.service"


def unit_text(files: ProviderFiles, config: ProviderConfig) -> str:
    """It runs as whoever owns the config, so that the owner's commands can use the files that it writes."""
    command = [sys.executable, "-P", "-m", "gpuyard_cli", "provider", "run", "--config", str(files.config)]
    settings = [
        f"User={files.config.stat().st_uid}",
        f"ExecStart={' '.join(map(_quoted, command))}",
        # A daemon that stays down loses its tasks, at a penalty.
        "Restart=always",
        "RestartSec=5",
        f"TimeoutStopSec={FAREWELL_SECONDS + 30}",
        "OOMScoreAdjust=-500",
        "LimitNOFILE=65536",
        "NoNewPrivileges=yes",
        "UMask=0077",
    ]
    if config.jobs.network == "internet":
        settings.append("AmbientCapabilities=CAP_NET_ADMIN")
    if not files.password.exists():
        settings.append(f"EnvironmentFile={_plain(password_environment(files))}")
    lines = [
        "[Unit]",
        "Description=gpuyard provider",
        "Wants=network-online.target",
        "After=network-online.target time-sync.target docker.service podman.socket",
        "After=nvidia-persistenced.service",
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        *settings,
        "",
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    return "\n".join(lines) + "\n"


def password_environment(files: ProviderFiles) -> Path:
    return files.config.with_suffix(".env")


def _plain(value: object) -> str:
    if not str(value).isprintable():
        raise InputError("A service's paths must be printable text. Move the config.")
    return str(value).replace("%", "%%")


def _quoted(word: str) -> str:
    return '"' + _plain(word).replace("\\", "\\\\").replace('"', '\\"').replace("$", "$$") + '"'
