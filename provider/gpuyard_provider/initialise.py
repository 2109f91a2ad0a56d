"""From a bare machine to a config, a key and a certificate."""

import ipaddress
import os
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from eth_account.signers.local import LocalAccount
from pydantic import ValidationError

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.validation import first_problem
from gpuyard_protocol.settings.config import Config, state_folder
from gpuyard_protocol.settings.files import write_private, write_toml
from gpuyard_protocol.settings.keys import new_key, write_keystore
from gpuyard_provider.config import ProviderConfig, ProviderFiles, parse_listen, provider_files
from gpuyard_provider.gateway.certificate import write_certificate
from gpuyard_provider.machine import Machine, describe_machine, find_nvidia_gpus


@dataclass(frozen=True)
class NewProvider:
    files: ProviderFiles
    config: ProviderConfig
    address: str
    machine: Machine


def initialise(
    config_path: Path | None,
    market: Config,
    *,
    account: LocalAccount | None = None,
    listen: str = "0.0.0.0:8443",
    gateway_url: str | None = None,
    cpu_slots: int | None = None,
    use_gpus: bool = True,
    jobs: dict[str, Any] | None = None,
) -> NewProvider:
    """Offers every NVIDIA GPU, or one CPU slot if there is none. Keeps a key that is already there."""
    files = provider_files(config_path)
    if files.config.exists():
        raise InputError(f"{files.config} exists already. Edit it, or name another file with --config.")
    gpus = [device.id for device in find_nvidia_gpus()] if use_gpus else []
    fields = {
        "rpc": market.need_rpc(),
        "scheduler": market.need_scheduler(),
        "stats": [market.stats] if market.stats else [],
        "state": "state" if config_path else str(state_folder().absolute() / "provider"),
        "gateway": {"listen": listen, "url": gateway_url or _own_url(listen)},
        "machine": {"gpus": gpus, "cpu_slots": (0 if gpus else 1) if cpu_slots is None else cpu_slots},
        "jobs": jobs or {},
    }
    try:
        config = ProviderConfig.model_validate(fields)
    except ValidationError as error:
        raise InputError(first_problem(error)) from None
    machine = describe_machine(config.machine)

    if not files.keystore.exists():
        _store_key(files, account or new_key())
    address = files.read_key().address
    if not files.certificate.exists():
        write_certificate(files.certificate)
    write_toml(files.config, config)
    return NewProvider(files, config, address, machine)


def _store_key(files: ProviderFiles, account: LocalAccount) -> None:
    """A daemon must start with nobody there to type, so its password is in the environment or in a file."""
    if password := os.environ.get("GPUYARD_PASSWORD"):
        write_keystore(files.keystore, account, password)
    else:
        password = secrets.token_urlsafe(32)
        write_private(files.password, password.encode())
        write_keystore(files.keystore, account, password, guessable=False)


def _own_url(listen: str) -> str:
    host, port = parse_listen(listen)
    if host in ("0.0.0.0", "::"):
        found = [
            ipaddress.ip_address(address.address)
            for name, addresses in psutil.net_if_addrs().items()
            for address in addresses
            if address.family == socket.AF_INET and not name.startswith(("docker", "br-", "podman", "veth"))
        ]
        host = str(max(found, key=lambda ip: (ip.is_global, not ip.is_loopback), default="127.0.0.1"))
    return f"https://{f'[{host}]' if ':' in host else host}:{port}"
