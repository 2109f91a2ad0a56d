"""What a provider tells a stats service about a task that it ran, beyond what the chain says."""

from typing import Annotated, Literal

from pydantic import Field

from gpuyard_protocol.model.spec import Label
from gpuyard_protocol.model.validation import Document

REPORTS_PATH = "/v1/reports"
SIGNATURE_HEADER = "Gpuyard-Signature"
LARGEST_REPORT = 4096

Seconds = Annotated[float, Field(ge=0, le=2**25, allow_inf_nan=False)]


class Report(Document):
    """The body of a POST, signed with `sign_report`. `framework` is the train image's label."""

    version: Literal[1] = 1
    task: Annotated[int, Field(ge=0, lt=2**32)]
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    framework: Label | None = None
    phase_seconds: dict[Literal["pull", "data", "train", "pack"], Seconds] = Field(default_factory=dict)
