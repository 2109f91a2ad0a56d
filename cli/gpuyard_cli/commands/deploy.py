from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from gpuyard_cli.options import Json, Where, Yes, in_market
from gpuyard_cli.terminal import show_fields, show_json, tell
from gpuyard_protocol.errors import InputError


@in_market
def deploy(
    where: Where,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The market file to write.")] = Path(
        "market.toml"
    ),
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Deploy a new market, and write a file that describes it."""
    from gpuyard_cli.connection import unlock_key
    from gpuyard_protocol.chain.deploy import deploy_market
    from gpuyard_protocol.chain.node import Node
    from gpuyard_protocol.chain.sender import Sender
    from gpuyard_protocol.settings.config import Config, may_hold_key
    from gpuyard_protocol.settings.files import check_writable, write_toml

    if output.exists():
        raise InputError(f"{output} exists already. Move it away, or name another file with --output.")
    check_writable(output)
    rpc = where.config().need_rpc()
    with closing(Node(rpc)) as node, closing(Sender(node, unlock_key())) as sender:
        facts = {"scheduler": deploy_market(sender), "chain_id": node.chain_id, "market_file": str(output)}
    if as_json:
        show_json(facts)
    else:
        show_fields({name.replace("_", " "): value for name, value in facts.items()})
    if may_hold_key(rpc):
        tell(f"The RPC URL may hold an API key, so it is left out of {output}.")
    shared = None if may_hold_key(rpc) else rpc
    write_toml(output, Config(rpc=shared, scheduler=str(facts["scheduler"]), stats=where.stats))
