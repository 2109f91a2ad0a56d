"""`gpuyard invite`: admitting a member."""

from typing import Annotated

import typer

from gpuyard_cli.support.options import Json, MarketFlags, Member, Yes, in_market
from gpuyard_cli.support.terminal import Money, confirm, report

_GAS_FOR_A_START = 20_000_000  # About 50 jobs with new images.


@in_market
def invite(
    market_flags: MarketFlags,
    address: Member,
    fund: Annotated[
        str | None, typer.Option(metavar="X", help="Add this to its balance, and send it coin for gas.")
    ] = None,
    gas: Annotated[
        str | None,
        typer.Option(metavar="X", help="Send this much coin.  [default: 50 jobs' gas, with --fund]"),
    ] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Admit a member, and send it gas and balance."""
    from gpuyard_cli.support.chain import open_chain
    from gpuyard_protocol.chain.contract.calls import Call
    from gpuyard_protocol.chain.contract.tokens import currency_of
    from gpuyard_protocol.chain.funds import Funds
    from gpuyard_protocol.chain.members import Members
    from gpuyard_protocol.chain.recipients import check_recipient
    from gpuyard_protocol.model.addresses import parse_address

    member = parse_address(address)
    with open_chain(market_flags) as (reader, sender):
        coin = currency_of(reader.node, None)
        members = Members(reader, sender) if reader.rules.gate or not (fund or gas) else None
        balance = Money(reader.currency.parse(fund or 0), reader.currency)
        lacking = max(_GAS_FOR_A_START * sender.gas_price() - reader.node.balance(member), 0)
        for_gas = Money(coin.parse(gas) if gas else lacking if fund else 0, coin)
        if balance.amount or for_gas.amount:
            warning = check_recipient(reader, member)
            confirm(f"This gives {member} a balance of {balance}, and {for_gas} for gas.", yes, warning)
        if members:
            members.admit(member)
        with sender.intent(f"invite {reader.market.scheduler} {member} {fund} {gas}".encode()) as intent:
            if for_gas.amount:
                step = intent.step("gas")
                sender.once(step, lambda: sender.transact(Call(member, value=for_gas.amount), step=step))
            if balance.amount:
                Funds(reader, sender).deposit(balance.amount, member)
    report({"member": member, "funded": balance, "gas": for_gas}, as_json)
