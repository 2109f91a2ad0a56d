"""provider.toml, and the files that stand beside it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from eth_account.signers.local import LocalAccount
from pydantic import AfterValidator, BeforeValidator, Field

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.text import quote
from gpuyard_protocol.model.units import parse_duration, parse_size
from gpuyard_protocol.model.validation import Document, checked_by
from gpuyard_protocol.settings.config import Address, Url, config_folder, parse_url
from gpuyard_protocol.settings.files import read_text, read_toml
from gpuyard_protocol.settings.keys import read_keystore


def parse_listen(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", text.strip())
    if not (match and 0 < int(match[2]) < 65536):
        raise InputError(f"{quote(text)} is not HOST:PORT. Write it like 0.0.0.0:8443.")
    return match[1], int(match[2])


def _gateway_url(text: str) -> str:
    if not parse_url(text).startswith("https://"):
        raise InputError("The gateway's URL must start with https://.")
    return text.strip().rstrip("/")


def _text_that(parse: Any) -> AfterValidator:
    """Checks the text and keeps it as it was typed."""
    return AfterValidator(lambda text: (checked_by(parse)(text), text)[1])


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Duration = Annotated[str, _text_that(parse_duration)]
Size = Annotated[str, _text_that(parse_size)]


class GatewayConfig(Document):
    url: Annotated[str, AfterValidator(checked_by(_gateway_url))]
    listen: Annotated[str, _text_that(parse_listen)] = "0.0.0.0:8443"


class MachineConfig(Document):
    """What is for rent. Each GPU and each CPU slot comes with an equal share of `cpus` and `memory`."""

    gpus: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    cpu_slots: Annotated[int, Field(ge=0, le=4096)] = 0
    cpus: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    memory: Size | None = None


class JobsConfig(Document):
    engine: str | None = None
    network: Literal["none", "trusted"] = "none"
    stop_grace: Duration = "30s"
    log_limit: Size = "256MB"
    keep_results: Duration = "72h"
    rest_after_failure: Duration = "1m"


class ProviderConfig(Document):
    version: Literal[1] = 1
    rpc: Url
    scheduler: Address
    stats: Annotated[tuple[Url, ...], BeforeValidator(_listed)] = ()
    state: str = "state"
    gateway: GatewayConfig
    machine: MachineConfig = MachineConfig()
    jobs: JobsConfig = JobsConfig()


@dataclass(frozen=True)
class ProviderFiles:
    config: Path

    @property
    def keystore(self) -> Path:
        return self.config.with_suffix(".keystore.json")

    @property
    def password(self) -> Path:
        return self.config.with_suffix(".password")

    @property
    def certificate(self) -> Path:
        return self.config.with_suffix(".gateway.pem")

    def read_config(self) -> ProviderConfig:
        if not self.config.exists():
            raise InputError(f"There is no provider config at {self.config}. Run `gpuyard provider init`.")
        return read_toml(self.config, ProviderConfig)

    def read_key(self) -> LocalAccount:
        """Never GPUYARD_PRIVATE_KEY: a shell set up for a client must not change who the provider is."""
        if self.password.exists():
            return read_keystore(self.keystore, read_text(self.password).rstrip("\n"))
        if "GPUYARD_PASSWORD" not in os.environ:
            raise InputError(
                f"{self.keystore} needs a password. Set GPUYARD_PASSWORD, or write {self.password}."
            )
        return read_keystore(self.keystore, os.environ["GPUYARD_PASSWORD"])


def provider_files(config: Path | None) -> ProviderFiles:
    return ProviderFiles((config or config_folder() / "provider.toml").absolute())
