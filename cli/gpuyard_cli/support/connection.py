"""Opening a market for a command."""

import atexit
import getpass
import os
import sys
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING

from gpuyard._session import Session
from gpuyard_cli.support.options import Where
from gpuyard_protocol.errors import InputError
from gpuyard_protocol.local.account import Account
from gpuyard_protocol.local.keys import keystore_path, load_key

if TYPE_CHECKING:
    from gpuyard_cli.support.progress import Screen


def open_session(where: Where) -> closing[Session]:
    session = Session(where.config(), unlock_key)
    if sys.stderr.isatty():
        session.progress = lambda label, total: screen().bar(label, total)
    return closing(session)


@cache
def screen() -> "Screen":
    from gpuyard_cli.support.progress import Screen

    atexit.register((made := Screen()).close)
    return made


def unlock_key() -> Account:
    return load_key(_ask_password if sys.stdin.isatty() else None)


def choose_password() -> str:
    password = os.environ.get("GPUYARD_PASSWORD")
    if not password and sys.stdin.isatty():
        password = getpass.getpass("New password: ")
        if password != getpass.getpass("Once more: "):
            raise InputError("The passwords differ. Nothing was stored.")
    if not password:
        raise InputError("A keystore needs a password. Type one at a terminal, or set GPUYARD_PASSWORD.")
    return password


def _ask_password() -> str:
    return getpass.getpass(f"Password of {keystore_path()}: ")
