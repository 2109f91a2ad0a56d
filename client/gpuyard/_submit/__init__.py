"""From a request to a quote, and from a quote to tasks on chain."""
