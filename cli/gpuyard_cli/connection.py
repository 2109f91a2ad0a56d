"""Opening a market for a command."""

import getpass
import sys
from contextlib import closing

from eth_account.signers.local import LocalAccount

from gpuyard._session import Session
from gpuyard_cli.options import Where
from gpuyard_protocol.settings.keys import keystore_path, load_key


def open_session(where: Where) -> closing[Session]:
    return closing(Session(where.config(), unlock_key))


def unlock_key() -> LocalAccount:
    return load_key(_ask_password if sys.stdin.isatty() else None)


def _ask_password() -> str:
    return getpass.getpass(f"Password of {keystore_path()}: ")
