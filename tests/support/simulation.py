"""The daemon's pure core in a made-up world of a chain, workers and an engine, in random order."""

import random
from collections import Counter
from dataclasses import dataclass, replace

from gpuyard_protocol.model.types import ClusterMode, Ending, Reason, Status, Terms, Update
from gpuyard_provider.config import JobsConfig
from gpuyard_provider.model.machine import Device
from gpuyard_provider.model.run import Phase, run_key
from gpuyard_provider.plan import plan
from gpuyard_provider.plan.actions import Begin, ChainAction, Claim, Close, Remove, Resume, SetMode, Stop
from gpuyard_provider.plan.clusters import seek_work
from gpuyard_provider.plan.observation import Holdings, Leads, Observation
from support.snapshots import H200, START, cluster, task

DEVICES, JOBS = tuple(Device(f"g{number}", H200) for number in range(4)), JobsConfig()


@dataclass
class Market:
    """The contract's rules, as far as one provider meets them. A waiting task is (index, size, work)."""

    clusters: list
    held: dict
    waiting: list
    endings: dict
    count: int = 0

    def copy(self):
        return Market(self.clusters[:], dict(self.held), self.waiting[:], dict(self.endings), self.count)

    def submit(self, size, work, now):
        self.waiting.append((self.count, size, work))
        self.count += 1
        self.match(now)

    def match(self, now):
        for listed in self.clusters:
            if listed.available and (fitting := [w for w in self.waiting if w[1] == listed.gpu_class.size]):
                self.assign(fitting[0], listed.index, now)

    def assign(self, waiting, index, now):
        self.waiting.remove(waiting)
        times = {"assigned_at": now, "last_heartbeat_at": now, "heartbeat": 30, "terms": Terms(0, 200)}
        self.held[index] = task(waiting[0], index, fingerprint=f"{waiting[2]}-{index}", **times)
        self.clusters[index] = replace(self.clusters[index], task=waiting[0])

    def end(self, index, ending):
        self.endings[run_key(self.held.pop(index))] = ending
        mode = ClusterMode.PAUSED if ending.reason >= Reason.HANDED_BACK else self.clusters[index].mode
        self.clusters[index] = replace(self.clusters[index], task=None, mode=mode)

    def cancel(self, index, now):
        if self.held[index].status is Status.SCHEDULING:
            self.end(index, Ending(Reason.CANCELLED))
            self.match(now)
        else:
            self.held[index] = replace(self.held[index], cancelled_at=self.held[index].cancelled_at or now)

    def apply(self, action, now):
        match action:
            case SetMode(index, mode):
                self.clusters[index] = replace(self.clusters[index], mode=mode)
            case Claim(wanted, index) if index not in self.held:
                for queued in [
                    w for w in self.waiting if w[:2] == (wanted, self.clusters[index].gpu_class.size)
                ]:
                    self.assign(queued, index, now)
            case Update():
                for index, held in list(self.held.items()):
                    if (held.index, held.fingerprint) == (action.task, action.fingerprint):
                        self.update(index, held, action, now)
        self.match(now)

    def update(self, index, held, update, now):
        if isinstance(news := update.news, Status):
            beat = now if update.heartbeat else held.last_heartbeat_at
            self.held[index] = replace(held, status=max(held.status, news), last_heartbeat_at=beat)
        elif news.reason is Reason.CANCELLED and not held.cancelled_at:
            pass
        elif news.reason is not Reason.DECLINED or held.status is Status.SCHEDULING:
            self.end(index, news)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shapes, sizes = self.random.choice(
            [((), [1, 1, 2]), ((), [2, 1, 1, 1]), ((1, 2, 4), [1, 1, 2, 2, 4])]
        )
        self.sizes = sorted(set(sizes))
        clusters = [cluster(index, size, mode=ClusterMode.PAUSED) for index, size in enumerate(sizes)]
        self.blocks, self.pool, self.now = [Market(clusters, {}, [], {})], [], START
        self.view, self.view_block = self.blocks[0], 0
        self.journal, self.closed, self.working = {}, set(), set()
        self.engine, self.starts = {}, Counter()  # A run's container is "running" or "exited".
        self.mood = {"cordons": {}, "troubles": {}}

    def live(self, steps):
        moves = [self.submit, self.mine, self.poll, self.cycle, self.work] * 3 + [self.work] * 3
        moves += [self.cancel, self.reorg, self.crash, self.lose_transactions, self.swing, self.wait]
        for _ in range(steps):
            self.random.choice(moves)()

    def calm_down(self):
        self.mood = {"cordons": {}, "troubles": {}}
        for _ in range(150):
            self.mine()
            self.poll()
            busy = self.cycle()
            for _ in range(4 * len(self.working)):
                self.work()
            if not (busy or self.engine or self.journal.keys() - self.closed):
                return
        raise AssertionError("The daemon never comes to rest.")

    def _block(self):
        self.blocks.append(self.blocks[-1].copy())
        self.now += 1
        return self.blocks[-1]

    def submit(self):
        self._block().submit(self.random.choice(self.sizes), self.random.randrange(2), self.now)

    def cancel(self):
        if (market := self._block()).held:
            market.cancel(self.random.choice(list(market.held)), self.now)

    def mine(self):
        market = self._block()
        while self.pool:
            market.apply(self.pool.pop(0), self.now)

    def reorg(self):
        depth = min(self.random.randint(1, 5), len(self.blocks) - 1)
        self.blocks[len(self.blocks) - depth :] = [self.blocks[-depth - 1]] * depth

    def lose_transactions(self):
        self.pool.clear()

    def wait(self):
        self.now += self.random.choice([5, 40, 250])

    def swing(self):
        name, *values = self.random.choice(
            [
                ("cordons", {}, {0: False}, {1: True}),
                ("troubles", {}, {None: "sick"}, {H200: "sick"}),
                *((flag, False, True) for flag in ("stopping", "giving_way", "unsettled", "blind")),
            ]
        )
        self.mood[name] = self.random.choice(values)

    def poll(self):
        self.view, self.view_block = self.blocks[-1], len(self.blocks) - 1

    def crash(self):
        """The next daemon starts on a node that may lag."""
        self.working.clear()
        self.view_block = max(len(self.blocks) - self.random.randint(1, 4), 0)
        self.view = self.blocks[self.view_block]

    def cycle(self):
        holdings = Holdings(tuple(self.view.clusters), self.view.held, block=self.view_block)
        self.closed -= holdings.by_key.keys()
        runs = tuple(run for key, run in self.journal.items() if key not in self.closed)
        facts = {
            "working": frozenset(self.working),
            "in_engine": frozenset(self.engine),
            "shapes": self.shapes,
        }
        seen = Observation(holdings, runs, DEVICES, self.now, self.now, jobs=JOBS, **facts, **self.mood)
        fitting = {
            listed.index: [w[0] for w in self.view.waiting if w[1] == listed.gpu_class.size]
            for listed in holdings.clusters
        }
        actions = [*plan(seen), *seek_work(seen, Leads(fitting))]
        for action in actions:
            self._perform(action, seen)
        held = [device for run in self.journal.values() if run.holds_devices for device in run.devices]
        assert len(held) == len(set(held)), "A GPU is in two runs."
        to_send = [action for action in actions if isinstance(action, ChainAction)]
        self.pool = self.pool or to_send
        return bool(to_send)

    def _perform(self, action, seen):
        match action:
            case Begin(run):
                assert run.key not in self.journal, "A task is begun twice."
                assert run.verdict or len(run.devices) == self.view.clusters[run.cluster].gpu_class.size
                self.journal[run.key] = run
                self.working.add(run.key)
            case Resume(key):
                assert key not in self.working, "A run has two workers."
                self.working.add(key)
            case Stop(key, verdict):
                assert (verdict.cause == "taken_away") == (key not in seen.holdings.by_key)
                self.journal[key] = replace(self.journal[key], verdict=verdict)
            case Remove(key):
                assert self.journal[key].ending, "A run loses its container before it has ended."
                del self.engine[key]
            case Close(run):
                self.closed.add(run.key)

    def work(self):
        """One step of one worker."""
        if not self.working:
            return
        run = self.journal[key := self.random.choice(sorted(self.working))]
        if run.phase is Phase.PACK:
            run = replace(run, ending=run.verdict)
            self.working.remove(key)
        elif run.verdict:
            run = replace(run, phase=Phase.PACK)
        elif run.phase is Phase.PULL:
            run = replace(run, phase=Phase.TRAIN)
        elif not run.launched:
            self.engine[key], run = "running", replace(run, launched=True)
            self.starts[key] += 1
        else:
            self.engine[key], run = "exited", replace(run, verdict=Ending(Reason.FINISHED))
        self.journal[key] = run


def simulate(seed):
    """Raises unless every promise holds. Returns how the tasks ended."""
    world = World(seed)
    world.live(70)
    world.calm_down()
    market = world.blocks[-1]
    assert max(world.starts.values(), default=0) <= 1, "A task was started twice."
    assert (market.held, market.waiting, len(market.endings)) == ({}, [], market.count), "A task is lost."
    for key, ending in market.endings.items():
        assert ending.reason is not Reason.FINISHED or world.starts[key], "A task finished that never ran."
    opened = sum(listed.gpu_class.size for listed in market.clusters if listed.mode is ClusterMode.OPEN)
    assert opened == (0 if world.shapes else len(DEVICES)), "What is open is not what the machine has."
    return Counter(ending.cause or ending.reason.label for ending in market.endings.values())
