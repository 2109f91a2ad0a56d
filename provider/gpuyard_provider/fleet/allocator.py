"""The free GPUs during one planning pass, with the best hosts first."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from gpuyard_provider.fleet.scoring import rejection, score
from gpuyard_provider.model.fleet import Fleet
from gpuyard_provider.model.run import Requirements


class Allocator:
    """Hosts are ranked once for each shape and not for each run, so a pass grows with the fleet's size."""

    def __init__(self, fleet: Fleet, kept: Mapping[str, Counter[int]]) -> None:
        self._fleet = fleet
        self._kept = kept
        self._free = dict(fleet.free)
        self._rankings: dict[tuple[int, int, int], list[tuple[bool, float, str]]] = {}

    def free(self, name: str) -> int:
        return len(self._free[name])

    def score(self, name: str) -> float:
        return score(self._fleet.hosts[name], self.free(name))

    def takes(self, name: str, requirements: Requirements, gpus: int, pins: tuple[str, ...] = ()) -> bool:
        host = self._fleet.hosts.get(name)
        return host is not None and not rejection(host, requirements, gpus, self.free(name), pins)

    def is_kept(self, name: str, size: int, gpus: int) -> bool:
        """Whether a run there would take the room of a larger cluster, which would then have to pause."""
        kept = self._kept.get(name, Counter())
        return self.free(name) - sum(count for other, count in kept.items() if other > size) < gpus

    def best(
        self, requirements: Requirements, gpus: int, pins: tuple[str, ...] = (), but: Collection[str] = ()
    ) -> Iterator[str]:
        if (shape := (requirements.model, requirements.size, gpus)) not in self._rankings:
            places = (self._place(name, shape) for name in self._fleet.hosts)
            self._rankings[shape] = sorted(place for place in places if place)
        ranking = self._rankings[shape]
        if pins:
            ranking = sorted(
                place for name in pins if name in self._free and (place := self._place(name, shape))
            )
        return (name for *_, name in ranking if name not in but and self.takes(name, requirements, gpus))

    def book(self, name: str, gpus: int) -> list[str]:
        for shape, ranking in self._rankings.items():
            if place := self._place(name, shape):
                del ranking[bisect_left(ranking, place)]
        booked, self._free[name] = self._free[name][:gpus], self._free[name][gpus:]
        for shape, ranking in self._rankings.items():
            if place := self._place(name, shape):
                insort(ranking, place)
        return booked

    def _place(self, name: str, shape: tuple[int, int, int]) -> tuple[bool, float, str] | None:
        (model, size, gpus), host = shape, self._fleet.hosts[name]
        if host.model != model or self.free(name) < gpus or host.why_closed:
            return None
        return self.is_kept(name, size, gpus), -self.score(name), name
