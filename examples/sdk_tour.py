"""Gets a quote, runs a sweep, lists the jobs and explains a waiting one, with the SDK alone.

python examples/sdk_tour.py IMAGE. The image needs a shell. The market and the key come from your settings.
"""

import sys

import gpuyard

settings: gpuyard.JobRequest = {
    "gpu": "cpu",
    "image": sys.argv[1],
    "command": """echo '{"square":' $((N * N)) '}' > /output/metrics.json""",
    "time_limit": "5m",
}

with gpuyard.connect() as market:
    quote = market.quote(**settings)
    print(f"One job costs at most {market.currency.format(quote.max_cost, 6)}.")
    for ranked in quote.ranking:
        print(f"Cluster {ranked.cluster} is {ranked.status}.")

    sweep = market.sweep(settings, [{"N": 2}, {"N": 3}], name="squares")
    for row in sweep.run():
        print(f"N={row.values['N']}: {row.status}, {row.metrics}")

    # This job offers nothing, so it waits and can cost only gas.
    waiting = market.submit(gpu="H100:8", image=sys.argv[1], name="large", max_price=0, public=True)
    for job in market.jobs():
        print(f"Job {job.job} ({job.name}) is {job.status}.")
    print(waiting.explain().summary)
    waiting.cancel()
