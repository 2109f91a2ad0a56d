"""The one way to read the chain and the one way to send a transaction."""
