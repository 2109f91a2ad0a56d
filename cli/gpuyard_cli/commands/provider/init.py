from collections import Counter
from typing import Annotated

import typer

from gpuyard_cli.options import Json, ProviderConfig, Where, in_market
from gpuyard_cli.terminal import show_fields, show_json, tell


@in_market
def init(
    where: Where,
    config: ProviderConfig = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where the gateway listens.")] = (
        "0.0.0.0:8443"
    ),
    gateway_url: Annotated[
        str | None, typer.Option(metavar="URL", help="How clients reach it.  [default: this host's address]")
    ] = None,
    cpu_slots: Annotated[
        int | None, typer.Option(metavar="N", help="CPU-only jobs at a time.  [default: 1 with no GPU]")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="URL", help="The engine's socket.  [default: DOCKER_HOST]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the GPUs, and write a config, a key and a certificate."""
    import os

    from gpuyard_protocol.model.gpus import gpu_name
    from gpuyard_protocol.settings.keys import key_from_environment
    from gpuyard_provider.initialise import initialise

    made = initialise(
        config,
        where.config(),
        account=key_from_environment(),
        listen=listen,
        gateway_url=gateway_url,
        cpu_slots=cpu_slots,
        jobs={"engine": engine or os.environ.get("DOCKER_HOST") or None},
    )
    devices = Counter(gpu_name(device.gpu_id) for device in made.machine.devices)
    facts = {"address": made.address, "config": str(made.files.config), "gateway": made.config.gateway.url}
    if as_json:
        show_json(facts | {"devices": devices})
        return
    show_fields(facts | {"devices": ", ".join(f"{count} {name}" for name, count in devices.items())})
    if (given := key_from_environment()) and given.address == made.address:
        tell("That is the key in GPUYARD_PRIVATE_KEY. No other machine may serve with it.")
    tell("Send that address some coin for gas. Then run `gpuyard provider register`, and `provider run`.")
