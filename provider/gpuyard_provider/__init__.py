"""The provider daemon. Not public API."""
