"""The daemon's main loop, and its reports to the outside."""
