"""The daemon's main loop, and its reports to the outside."""

LOCK_FILE = "daemon.lock"
SHUTDOWN_SECONDS = 60  # How long it waits for the chain to confirm that its clusters are paused.
