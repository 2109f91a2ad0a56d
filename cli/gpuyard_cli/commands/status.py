"""`gpuyard status`: where a job or a sweep stands."""

from gpuyard_cli.support.options import JobOrSweep, Json, MarketFlags, in_market, job_number


@in_market
def status(market_flags: MarketFlags, job: JobOrSweep, as_json: Json = False) -> None:
    """Show where a job or a sweep stands, and to its client what it runs."""
    import sys

    from gpuyard_cli.support.connection import open_market
    from gpuyard_cli.views.job import show_outcome
    from gpuyard_cli.views.job_details import detail_fields

    if (number := job_number(job)) is None:
        from gpuyard_cli.views.sweep import show_sweep

        with open_market(market_flags) as market:
            sweep = market.open_sweep(job)
            return show_sweep(sweep, sweep.rows(), None, market.currency, as_json)
    # A script must not be stopped by a question for a password, as the status itself needs no key.
    with open_market(market_flags, may_ask=sys.stdout.isatty() and not as_json) as market:
        found = market.job(number)
        return show_outcome(found.status(), market.currency, as_json, detail_fields(found, as_json))
