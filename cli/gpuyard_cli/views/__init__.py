"""How commands show jobs, quotes, clusters and sweeps."""
