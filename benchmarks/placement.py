"""Our placement beside first-fit and cheapest-first, in a simulated market with the snapshot's success rates.

Each job names a framework, drawn by its share of the snapshot's runs, and may use any GPU with a record for
it. Clusters are the snapshot's, in random order and at random prices. A run takes an hour on average,
whether or not it fails. Our placement starts with no record, and learns from a document that is renewed
every few minutes.
"""

import heapq
import random
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, quantiles

from gpuyard._placement.advice import Advice
from gpuyard._placement.ranking import rank
from gpuyard._request.parsing import parse_request
from gpuyard_protocol.model.gpus import gpu_name
from gpuyard_protocol.model.types import Cluster, ClusterMode, Rules
from gpuyard_protocol.model.units import Currency
from gpuyard_stats.document import Refresh, build_document
from gpuyard_stats.figures import WINDOW_HOURS, Figures, GpuCounts, Tally
from reference_market import RECORDS, SNAPSHOT, class_of

JOBS, SEEDS = 6000, (1,)
_REFRESH_HOURS = 0.05
_ROWS = {
    (gpu_name(class_of(gpu).gpu_id), name): row
    for gpu in RECORDS
    for name, row in RECORDS[gpu].items()
    if row["modelCount"]
}
_FRAMEWORKS = {
    name: sum(row["modelCount"] for (_, own), row in _ROWS.items() if own == name) for _, name in _ROWS
}
_REQUESTS = {
    name: parse_request({"image": "x", "gpu": "any", "framework": name}, Rules(), Currency())
    for name in _FRAMEWORKS
}


@dataclass(frozen=True)
class Result:
    failed_per_finished: float
    mean_wait: float
    long_wait: float  # The 95th percentile. Both are in minutes.


class Market:
    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        shapes = [
            class_of(gpu)
            for gpu, row in SNAPSHOT["gpuStats"].items()
            for _ in range(row["maxConcurrentTasks"])
        ]
        self.chance.shuffle(shapes)
        self.clusters = [
            Cluster(index, "", shape, ClusterMode.OPEN, self.chance.randint(1000, 2000), 86400, None)
            for index, shape in enumerate(shapes)
        ]
        self.gpus = [gpu_name(shape.gpu_id) for shape in shapes]
        self.sizes = Counter(self.gpus)
        self.queues: dict[str, deque[tuple[float, str]]] = {gpu: deque() for gpu in self.sizes}
        self.now, self.waits = 0.0, list[float]()
        self.runs, self.successes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        self._running: list[tuple[float, int, str]] = []
        self._recent: deque[tuple[float, str, bool]] = deque()
        self._advice, self._advised_at = Advice(), -1.0

    def submit(self, framework: str, policy: "Policy") -> None:
        fitting = [cluster for cluster in self.clusters if (self.gpus[cluster.index], framework) in _ROWS]
        chosen = policy(self, framework, fitting)
        self.queues[self.gpus[chosen.index]].append((self.now, framework))
        # As the contract does, if the preferred cluster is busy.
        alike = (cluster for cluster in (chosen, *fitting) if cluster.gpu_class == chosen.gpu_class)
        if free := next((cluster for cluster in alike if cluster.available), None):
            self._start_next(free.index)

    def pass_time(self, until: float) -> None:
        while self._running and self._running[0][0] <= until:
            self.now, index, framework = heapq.heappop(self._running)
            pair = self.gpus[index], framework
            finished = self.chance.random() < _ROWS[pair]["successRate"]
            self.runs[pair] += 1
            self.successes[pair] += finished
            self._recent.append((self.now, pair[0], finished))
            self._start_next(index)
        self.now = until

    def advice(self) -> Advice:
        if self.now - self._advised_at > _REFRESH_HOURS:
            while self._recent and self._recent[0][0] < self.now - WINDOW_HOURS:
                self._recent.popleft()
            recent = Counter((gpu, finished) for _, gpu, finished in self._recent)
            gpus = [
                GpuCounts(
                    gpu,
                    size,
                    size,
                    size,
                    2,
                    len(self.queues[gpu]),
                    0,
                    recent[gpu, True] + recent[gpu, False],
                    recent[gpu, True],
                )
                for gpu, size in self.sizes.items()
            ]
            tallies = [Tally("any", *pair, runs, self.successes[pair]) for pair, runs in self.runs.items()]
            self._advice = Advice(build_document(Figures(0, tuple(gpus), tuple(tallies)), Refresh(), {}))
            self._advised_at = self.now
        return self._advice

    def _start_next(self, index: int) -> None:
        queue = self.queues[self.gpus[index]]
        self.clusters[index] = replace(self.clusters[index], task=0 if queue else None)
        if queue:
            since, framework = queue.popleft()
            self.waits.append(60 * (self.now - since))
            heapq.heappush(self._running, (self.now + self.chance.expovariate(1), index, framework))


Policy = Callable[[Market, str, Sequence[Cluster]], Cluster]


def ours(market: Market, framework: str, clusters: Sequence[Cluster]) -> Cluster:
    return rank(_REQUESTS[framework], clusters, market.advice(), Currency())[0].cluster


def first_fit(market: Market, _: str, clusters: Sequence[Cluster]) -> Cluster:
    """With no cluster free, both baselines join the shortest queue for its size."""

    def queue(cluster: Cluster) -> float:
        gpu = market.gpus[cluster.index]
        return -1 if cluster.available else len(market.queues[gpu]) / market.sizes[gpu]

    return min(clusters, key=queue)


def cheapest_first(market: Market, framework: str, clusters: Sequence[Cluster]) -> Cluster:
    return first_fit(market, framework, sorted(clusters, key=lambda cluster: cluster.price))


def simulate(policy: Policy, load: float, seed: int, jobs: int = JOBS) -> Result:
    market, arrivals = Market(seed), random.Random(-seed)
    for framework in arrivals.choices(list(_FRAMEWORKS), list(_FRAMEWORKS.values()), k=jobs):
        market.pass_time(market.now + arrivals.expovariate(load * len(market.clusters)))
        market.submit(framework, policy)
    market.pass_time(float("inf"))
    finished = market.successes.total()
    return Result((jobs - finished) / finished, fmean(market.waits), quantiles(market.waits, n=20)[18])


def main() -> None:
    print("load  policy          failed/finished  ours/this  mean wait  p95 wait")
    for load in (0.25, 0.8):
        results = {
            policy: [simulate(policy, load, seed) for seed in SEEDS]
            for policy in (ours, first_fit, cheapest_first)
        }
        failed = {
            policy: fmean(result.failed_per_finished for result in found) for policy, found in results.items()
        }
        for policy, found in results.items():
            mean, long = (
                fmean(result.mean_wait for result in found),
                fmean(result.long_wait for result in found),
            )
            ratios = f"{failed[policy]:15.2f}  {failed[ours] / failed[policy]:9.2f}"
            print(f"{load:4.0%}  {policy.__name__:14}  {ratios}  {mean:5.1f} min {long:5.0f} min")


if __name__ == "__main__":
    main()
