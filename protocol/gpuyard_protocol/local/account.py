from eth_account.signers.local import LocalAccount as Account

__all__ = ["Account"]
