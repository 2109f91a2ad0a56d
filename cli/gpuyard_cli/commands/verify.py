"""`gpuyard verify`: whether a market's contract is ours."""

from contextlib import closing

from gpuyard_cli.support.options import Json, MarketFlags, in_market
from gpuyard_cli.support.terminal import Money, report, tell
from gpuyard_protocol.errors import Error
from gpuyard_protocol.model.units import format_duration


@in_market
def verify(market_flags: MarketFlags, as_json: Json = False) -> None:
    """Check that the market's contract was deployed from our source, and show its rules."""
    from gpuyard_protocol.chain.contract.reader import Reader
    from gpuyard_protocol.chain.provenance import provenance
    from gpuyard_protocol.chain.rpc.node import Node

    config = market_flags.config()
    with closing(Node(config.need_rpc())) as node:
        reader = Reader(node, config.need_scheduler())
        found, rules, currency = provenance(reader), reader.rules, reader.currency
        fields = {
            "scheduler": reader.market.scheduler,
            "chain_id": node.chain_id,
            "deployed_in": found.creation,
        }
    if found.creation is None:
        raise Error(
            f"No transaction deployed this release's contract at {fields['scheduler']}. It is other code, or "
            "another release's, or came from a factory.\nPut no money in it unless you have read its source."
        )
    windows = {"start_window": rules.start_window, "grace": rules.grace, "min_heartbeat": rules.min_heartbeat}
    report(
        fields
        | {"token": rules.token, "gate": rules.gate}
        | {"stake": Money(rules.stake, currency), "penalty": Money(rules.penalty, currency)}
        | {name: seconds if as_json else format_duration(seconds) for name, seconds in windows.items()},
        as_json,
    )
    tell("The contract is the one that this release builds.")
    if rules.gate and not found.has_our_gate:
        tell("Its gate is not our member list. It can refuse you, and cannot touch your money.")
