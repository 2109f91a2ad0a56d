"""`gpuyard provider earnings`: what the machine has earned."""

from typing import Annotated

import typer

from gpuyard_cli.support.options import Json, ProviderConfig, Yes
from gpuyard_cli.support.terminal import Money, report


def earnings(
    config: ProviderConfig = None,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="First send the provider's balance to its payout address.")
    ] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show what this machine has earned, and where the money is."""
    from gpuyard_provider.admin.earnings import read_earnings, withdraw_to_payout
    from gpuyard_provider.admin.session import open_provider

    with open_provider(config) as provider:
        currency, facts = provider.reader.currency, dict[str, object](provider=provider.address)
        if withdraw:
            facts["withdrawn"] = Money(withdraw_to_payout(provider), currency)
        found = read_earnings(provider)
    facts |= {"tasks": found.tasks, "earned": Money(found.earned, currency)}
    facts |= {"balance": Money(found.balance, currency), "stake": Money(found.stake, currency)}
    if as_json or found.payout != provider.address:
        facts |= {"payout": found.payout, "payout_balance": Money(found.payout_balance, currency)}
    report(facts, as_json)
