"""Clients of gateways, buckets and the stats service, and this machine's own records."""
