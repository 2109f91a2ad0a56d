"""What the meter prints on each host of a fleet. It needs no config, no node and no key."""

from collections.abc import Iterator

from gpuyard_provider.fleet.node_agent import readings


def meter_lines() -> Iterator[str]:
    """One each second, without end."""
    return (reading.model_dump_json() for reading in readings())
