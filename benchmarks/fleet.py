"""A fleet's policy in a seeded world with noisy load, and what a planning pass costs as the fleet grows."""

import random
import time
from collections import Counter
from dataclasses import dataclass, replace

from gpuyard_protocol.model.gpus import gpu_id
from gpuyard_protocol.model.types import Cluster, ClusterMode, GpuClass
from gpuyard_provider.config import BusyConfig
from gpuyard_provider.fleet.planner import FleetPlan, plan_fleet
from gpuyard_provider.model.fleet import Fleet, Host, hosts_of
from gpuyard_provider.model.load import Busyness, Load, next_busyness
from gpuyard_provider.model.run import FleetState, Phase, Requirements, Run
from gpuyard_provider.model.runtime import Limits
from gpuyard_provider.plan.actions import Move

MODEL, SHARE, GPUS = gpu_id("h100"), Limits(8, 2**36, 2**38, 4096), 4
MOVE_SECONDS = 5


@dataclass(frozen=True)
class Moved:
    at: float
    run: Run
    target: tuple[str, ...]
    why: str

    @property
    def is_for_gain(self) -> bool:
        return "better" in self.why


class World:
    """Each second, an owner's load is its level plus noise. Now and then a level changes, or a job ends."""

    def __init__(self, seed: int, hosts: int, *, noise: float = 0.1, change: float = 1 / 300) -> None:
        self.now = 0.0
        self.moves: list[Moved] = []
        self.runs: dict[str, Run] = {}
        self.plan = FleetPlan()
        self._dice, self._noise, self._change = random.Random(seed), noise, change
        self._hosts = {f"n{number}": Host(f"n{number}", MODEL, GPUS, SHARE) for number in range(hosts)}
        self._levels = {name: self._level() for name in self._hosts}
        self._busyness = dict.fromkeys(self._hosts, Busyness())
        sizes = [1, 1, 1, 1, 2, 2, 4, 1, 1, 8] * (hosts // 10)
        self._clusters = [
            Cluster(index, "", GpuClass(MODEL, size), ClusterMode.OPEN, 0, 0, None)
            for index, size in enumerate(sizes)
        ]
        self.pins: dict[int, tuple[str, ...]] = {index: (f"n{index}",) for index in range(0, len(sizes), 10)}
        self._tasks = 0

    def snapshot(self) -> Fleet:
        held = {run.cluster: run.task for run in self.runs.values()}
        clusters = [replace(cluster, task=held.get(cluster.index)) for cluster in self._clusters]
        return Fleet(dict(self._hosts), list(self.runs.values()), clusters, self.now, pins=self.pins)

    def tick(self) -> None:
        self.now += 1
        self._vary_load()
        self._advance_runs()
        self.plan = plan_fleet(self.snapshot(), self.plan)
        for action in self.plan.actions:
            run = self.runs.pop(action.key)
            if isinstance(action, Move):
                self.runs[run.key] = replace(
                    run,
                    fleet=replace(run.require_fleet(), destination=action.devices, waiting_since=self.now),
                )
                if run.devices:
                    self.moves.append(Moved(self.now, run, hosts_of(action.devices), action.why))

    def double_bookings(self) -> list[str]:
        booked = Counter(device for run in self.runs.values() for device in {*run.devices, *run.destination})
        return [device for device, count in booked.items() if count > 1]

    def _level(self) -> float:
        return self._dice.choice((1, 1, 1, 0.9, 0.6, 0.4, 0.35, 0.3, 0.1))

    def _vary_load(self) -> None:
        policy = BusyConfig()
        for name, host in self._hosts.items():
            if self._dice.random() < self._change:
                self._levels[name] = self._level()
            load = Load(min(max(self._dice.gauss(self._levels[name], self._noise), 0), 1))
            self._busyness[name] = busyness = next_busyness(self._busyness[name], load, self.now, policy)
            self._hosts[name] = replace(host, load=load, busy=busyness.why)

    def _advance_runs(self) -> None:
        for key, run in list(self.runs.items()):
            state = run.require_fleet()
            if state.destination and self.now - (state.waiting_since or 0) >= MOVE_SECONDS:
                arrived = FleetState(state.requirements, generation=state.generation + 1, settled_at=self.now)
                self.runs[key] = replace(run, devices=state.destination, launched=True, fleet=arrived)
            elif self._dice.random() < self._change:
                del self.runs[key]
        held = {run.cluster for run in self.runs.values()}
        for cluster in self._clusters:
            is_open = cluster.index not in held and cluster.index not in self.plan.no_room
            if is_open and self._dice.random() < 0.05:
                self._tasks += 1
                requirements = Requirements(
                    MODEL, cluster.gpu_class.size, self._dice.random() < 0.8, self._dice.randrange(2**35)
                )
                run = Run(
                    str(self._tasks), self._tasks, self._tasks, 1, "", "", cluster.index, "", "", (), self.now
                )
                self.runs[run.key] = replace(
                    run, phase=Phase.TRAIN, fleet=FleetState(requirements, waiting_since=self.now)
                )


def seconds_of_a_pass(hosts: int) -> float:
    """The median over a minute of a fleet that has filled up."""
    world, times = World(1, hosts), []
    for second in range(120):
        world.tick()
        if second >= 60:
            fleet, began = world.snapshot(), time.process_time()
            plan_fleet(fleet, world.plan)
            times.append(time.process_time() - began)
    return sorted(times)[len(times) // 2]


def main() -> None:
    small, large = seconds_of_a_pass(100), seconds_of_a_pass(1000)
    print(f"A pass takes {small * 1000:.1f} ms over 100 hosts, and {large * 1000:.1f} ms over 1,000.")
    print(f"That is {large / small:.1f} times as long.")


if __name__ == "__main__":
    main()
