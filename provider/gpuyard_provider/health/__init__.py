"""Whether this machine is fit to take jobs, and keeping it so."""
