"""`gpuyard wallet`: a key, and its money."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard_cli.support.groups import group
from gpuyard_cli.support.options import Json, Where, Yes, in_market
from gpuyard_cli.support.terminal import Money, confirm, report, tell

if TYPE_CHECKING:
    from gpuyard._session import Session
    from gpuyard_protocol.local.account import Account


def new(as_json: Json = False) -> None:
    """Make a key, and store it under a password."""
    from gpuyard_protocol.local.keys import new_key

    _store(new_key(), as_json)


def import_(as_json: Json = False) -> None:
    """Store a key that you have: typed, piped in, or from GPUYARD_PRIVATE_KEY."""
    import getpass

    from gpuyard_protocol.local.keys import key_from_environment, parse_key

    if sys.stdin.isatty():
        _store(key_from_environment() or parse_key(getpass.getpass("Private key: ")), as_json)
    else:
        piped = sys.stdin.read(1000).removeprefix("\ufeff").strip()
        _store((None if piped else key_from_environment()) or parse_key(piped, "Standard input"), as_json)


@in_market
def balance(where: Where, as_json: Json = False) -> None:
    """Show what is in the wallet, in the market and in escrow."""
    from gpuyard._track.job_list import live_tasks
    from gpuyard_cli.support.connection import open_session
    from gpuyard_protocol.chain.rpc.clock import ChainClock

    with open_session(where) as session:
        live, now = live_tasks(session), ChainClock().now(session.node.block())
        escrow = Money(sum(task.terms.escrow for task in live), session.reader.currency)
        report(_holdings(session) | {"escrow": escrow}, as_json)
    for task in live:
        if task.is_overdue(now):
            tell(f"Job {task.job} is overdue. `gpuyard cancel {task.job}` frees its escrow.")


@in_market
def deposit(
    where: Where,
    amount: Annotated[str, typer.Argument(metavar="X", help="In whole coins.")],
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Another account's balance.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Move money from the wallet into the market. `run` does that by itself."""
    from gpuyard_cli.support.connection import open_session

    with open_session(where) as session:
        money = Money(session.reader.currency.parse(amount), session.reader.currency)
        session.funds.deposit(money.amount, _other_account(session, to, money, yes))
        report({"deposited": money} | _holdings(session), as_json)


@in_market
def withdraw(
    where: Where,
    amount: Annotated[str, typer.Argument(metavar="X", help="In whole coins, or `all`.")] = "all",
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Another wallet.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Move money from the market into the wallet."""
    from gpuyard_cli.support.connection import open_session

    with open_session(where) as session:
        currency = session.reader.currency
        money = Money(session.funds.in_market() if amount == "all" else currency.parse(amount), currency)
        session.funds.withdraw(money.amount, _other_account(session, to, money, yes))
        report({"withdrawn": money} | _holdings(session), as_json)


def _other_account(session: "Session", given: str | None, money: Money, yes: bool) -> str | None:
    from gpuyard_cli.support.recipients import check_recipient
    from gpuyard_protocol.model.addresses import parse_address

    if given is None or (address := parse_address(given)) == session.account.address:
        return None
    confirm(f"This gives {money} to {address}.{check_recipient(session.reader, address)}", yes)
    return address


def _holdings(session: "Session") -> dict[str, object]:
    from gpuyard_protocol.chain.contract.tokens import currency_of

    address, currency = session.account.address, session.reader.currency
    gas = Money(session.node.balance(address), currency_of(session.node, None))
    return {
        "address": address,
        "wallet": Money(session.funds.in_wallet(), currency),
        "gas": gas if session.reader.rules.token else None,
        "balance": Money(session.funds.in_market(), currency),
    }


def _store(account: "Account", as_json: bool) -> None:
    from gpuyard_cli.support.connection import choose_password
    from gpuyard_protocol.local.keys import (
        key_from_environment,
        keystore_path,
        refuse_to_replace,
        write_keystore,
    )

    refuse_to_replace(keystore_path())
    write_keystore(keystore_path(), account, choose_password())
    report({"address": account.address, "keystore": str(keystore_path())}, as_json)
    tell("Back up that file and its password. Nobody can recover them.")
    if (other := key_from_environment()) and other.address != account.address:
        tell("GPUYARD_PRIVATE_KEY is set, and wins over this key until you unset it.")


app = group("A key, and its money.", new, import_, balance, deposit, withdraw)
