"""`gpuyard revoke`: ending a membership."""

from gpuyard_cli.support.options import Json, MarketFlags, Member, Yes, in_market
from gpuyard_cli.support.terminal import show, show_json


@in_market
def revoke(market_flags: MarketFlags, address: Member, yes: Yes = False, as_json: Json = False) -> None:
    """End a membership. Its tasks run on, and its money stays its own."""
    from gpuyard_cli.support.chain import open_chain
    from gpuyard_protocol.chain.members import Members
    from gpuyard_protocol.model.addresses import parse_address

    member = parse_address(address)
    with open_chain(market_flags) as (reader, sender):
        paused = Members(reader, sender).revoke(member)
    if as_json:
        show_json({"revoked": member, "paused_clusters": paused})
    else:
        show(f"{member} is not a member now." + (f" Clusters paused: {len(paused)}." if paused else ""))
