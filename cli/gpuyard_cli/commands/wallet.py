"""`gpuyard wallet`: a key, and its money."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard_cli.support.groups import group
from gpuyard_cli.support.options import Json, MarketFlags, Yes, in_market
from gpuyard_cli.support.terminal import Money, confirm, report, tell

if TYPE_CHECKING:
    from gpuyard import Market


def new(as_json: Json = False) -> None:
    """Make a key, and store it under a password."""
    _store(None, as_json)


def import_(as_json: Json = False) -> None:
    """Store a key that you have: typed, piped in, or from GPUYARD_PRIVATE_KEY."""
    import getpass

    from gpuyard_protocol.local.keys import key_from_environment, parse_key

    if sys.stdin.isatty():
        account = key_from_environment() or parse_key(getpass.getpass("Private key: "))
    else:
        piped = sys.stdin.read(1000).removeprefix("\ufeff").strip()
        account = (None if piped else key_from_environment()) or parse_key(piped, "Standard input")
    _store(account.key.hex(), as_json)


@in_market
def balance(market_flags: MarketFlags, as_json: Json = False) -> None:
    """Show what is in the wallet, in the market and in escrow."""
    from gpuyard_cli.support.connection import open_market

    with open_market(market_flags) as market:
        escrow = market.wallet.escrow()
        report(_holdings(market) | {"escrow": Money(escrow.amount, market.currency)}, as_json)
    for job in escrow.overdue_jobs:
        tell(f"Job {job} is overdue. `gpuyard cancel {job}` frees its escrow.")


@in_market
def deposit(
    market_flags: MarketFlags,
    amount: Annotated[str, typer.Argument(metavar="X", help="In whole coins.")],
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Another account's balance.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Move money from the wallet into the market. `run` does that by itself."""
    from gpuyard_cli.support.connection import open_market

    with open_market(market_flags) as market:
        money = Money(market.currency.parse(amount), market.currency)
        market.wallet.deposit(amount, _other_account(market, to, money, yes))
        report({"deposited": money} | _holdings(market), as_json)


@in_market
def withdraw(
    market_flags: MarketFlags,
    amount: Annotated[str, typer.Argument(metavar="X", help="In whole coins, or `all`.")] = "all",
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Another wallet.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Move money from the market into the wallet."""
    from gpuyard_cli.support.connection import open_market

    with open_market(market_flags) as market:
        currency = market.currency
        money = Money(market.wallet.balance() if amount == "all" else currency.parse(amount), currency)
        exact = currency.format(money.amount).partition(" ")[0]  # The balance may grow while we ask.
        market.wallet.withdraw(exact, _other_account(market, to, money, yes))
        report({"withdrawn": money} | _holdings(market), as_json)


def _other_account(market: "Market", given: str | None, money: Money, yes: bool) -> str | None:
    from gpuyard_protocol.model.addresses import parse_address

    if given is None or (address := parse_address(given)) == market.wallet.address:
        return None
    warning = market.wallet.check_recipient(address)
    confirm(f"This gives {money} to {address}.", yes, warning)
    return address


def _holdings(market: "Market") -> dict[str, object]:
    holdings = market.wallet.holdings()
    return {
        "address": market.wallet.address,
        "wallet": Money(holdings.wallet, market.currency),
        "gas": None if holdings.gas is None else Money(holdings.gas, holdings.gas_currency),
        "balance": Money(holdings.balance, market.currency),
    }


def _store(private_key: str | None, as_json: bool) -> None:
    from gpuyard import create_keystore
    from gpuyard_cli.support.connection import choose_password
    from gpuyard_protocol.local.keys import key_from_environment

    keystore = create_keystore(choose_password, private_key)
    report({"address": keystore.address, "keystore": str(keystore.path)}, as_json)
    tell("Back up that file and its password. Nobody can recover them.")
    if (other := key_from_environment()) and other.address != keystore.address:
        tell("GPUYARD_PRIVATE_KEY is set, and wins over this key until you unset it.")


app = group("A key, and its money.", new, import_, balance, deposit, withdraw)
