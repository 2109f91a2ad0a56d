"""The gateway: how a client reads its log and result from the provider."""
