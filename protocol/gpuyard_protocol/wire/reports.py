"""What a provider tells a stats service, beyond what the chain says."""

from typing import Annotated, Literal

from pydantic import Field

from gpuyard_protocol.model.spec import Bytes, Label
from gpuyard_protocol.model.validation import Document

REPORTS_PATH = "/v1/reports"
SIGNATURE_HEADER = "Gpuyard-Signature"
LARGEST_REPORT = 4096
PINGS_PATH = "/v1/pings"
LARGEST_PING = 256 * 1024
PING_SECONDS = 60
MAX_PINGED_CLUSTERS, MAX_PINGED_IMAGES = 2048, 32

Index = Annotated[int, Field(ge=0, lt=2**32)]
Seconds = Annotated[float, Field(ge=0, le=2**25, allow_inf_nan=False)]


class Report(Document):
    """`framework` is the train image's label, and `gpu_use` the mean share of its GPUs that it kept busy."""

    version: Literal[1] = 1
    task: Index
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    framework: Label | None = None
    phase_seconds: dict[Literal["pull", "data", "train", "pack"], Seconds] = Field(default_factory=dict)
    gpu_use: Annotated[float, Field(ge=0, le=1)] | None = None


class LiveCluster(Document):
    """`claims` says that the daemon takes tasks for it though it is paused."""

    cluster: Index
    claims: bool = False
    memory: Bytes
    disk: Bytes


class Ping(Document):
    """`images` are public ones that the engine has."""

    version: Literal[1] = 1
    time: Annotated[float, Field(ge=0, le=2**40)]
    clusters: Annotated[list[LiveCluster], Field(max_length=MAX_PINGED_CLUSTERS)]
    images: Annotated[
        list[Annotated[str, Field(pattern=r"^[!-~]{1,512}$")]], Field(max_length=MAX_PINGED_IMAGES)
    ] = Field(default_factory=list)
