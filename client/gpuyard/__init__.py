"""Rent GPUs by the second for container jobs.

import gpuyard

with gpuyard.connect() as market:
    job = market.submit(image="registry.example/team/train:1", gpu="H100:2", time_limit="2h")
    print(job.wait().status)
    job.fetch("out/")
"""

from gpuyard._io.offers import Offer
from gpuyard._job import Job
from gpuyard._market import Market, connect
from gpuyard._request.job_file import read_job_file
from gpuyard._request.request import JobRequest
from gpuyard._track.outcome import Outcome
from gpuyard._track.replicas import Comparison
from gpuyard_protocol.errors import (
    ChainError,
    Error,
    GatewayError,
    InputError,
    InsufficientFundsError,
    NotFoundError,
    ResultError,
    RevertError,
    RpcUnavailableError,
    WaitTimeoutError,
)

__all__ = [
    "ChainError",
    "Comparison",
    "Error",
    "GatewayError",
    "InputError",
    "InsufficientFundsError",
    "Job",
    "JobRequest",
    "Market",
    "NotFoundError",
    "Offer",
    "Outcome",
    "ResultError",
    "RevertError",
    "RpcUnavailableError",
    "WaitTimeoutError",
    "connect",
    "read_job_file",
]
