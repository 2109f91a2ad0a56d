"""Reading the Scheduler and its token, and building calls to them."""
