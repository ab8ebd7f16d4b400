"""Drives the real schedule and cost model with the costs of machines that are not here.

The costs are rough figures for an 8B model, and for a 135M one on the CPU. They are no measurements.
"""

import math
import random
from dataclasses import dataclass, field

from runtime.cache.entry import PrefixKey
from runtime.scheduling.plan import BatchKind, EngineState, cost_models
from runtime.scheduling.schedule import schedule
from runtime.scheduling.shares import Accounts
from runtime.scheduling.state import CPU, GPU, BatchLimits, DeviceProfile, JobState, ScheduledJob
from runtime.speculation.drafting import Draft
from tests.support.jobs import make_job

PAUSE = 0.3
CHUNKS = (16, 32, 64, 128, 256, 512, 1024, 2048)
DRAFTS = range(16)


@dataclass(frozen=True)
class Machine:
    """A call reads the weights once, in `floor` seconds, beside its work for each token and for each cell attended."""

    device: DeviceProfile
    floor: float
    token: float
    cell: float

    def seconds(self, tokens, depth):
        # Attention costs a prefill a whole tile, however few of its tokens there are.
        attending = max(tokens, self.device.tile) if tokens > 15 else tokens
        rows = tokens if tokens == 1 else tokens + tokens % self.device.row_group
        return self.floor + rows * self.token + attending * depth * self.cell


MACHINES = {
    "CPU": Machine(CPU, 3.5e-3, 1.3e-3, 2e-7),
    "consumer card": Machine(GPU, 12e-3, 2.5e-4, 1.2e-8),
    "H100": Machine(GPU, 5e-3, 4e-5, 2e-9),
}


@dataclass
class Simulation:
    """The first call of each kind takes `slow_start` seconds more, and one call in twenty up to ten times as long.

    `seconds` leaves these delays out: they mislead the cost model, but no schedule can avoid them.
    """

    machine: Machine
    seed: int = 0
    slow_start: float = 0.0
    seconds: float = 0.0
    pauses: list = field(default_factory=list)

    def __post_init__(self):
        device = self.machine.device
        self.limits = BatchLimits(device=device, n_batch=2048, n_ubatch=512, n_outputs=136, pause=PAUSE)
        self.costs = cost_models(device)
        self._noise, self._last, self._started = random.Random(self.seed), BatchKind.EMBED, set()
        self._ahead = 0

    def step(self, jobs):
        state = EngineState(
            queue={},
            active=jobs,
            free={},
            accounts=Accounts(),
            n_slots=len(jobs),
            limits=self.limits,
            costs=self.costs,
            last=self._last,
            ahead=self._ahead,
        )
        batch = schedule(state).batch
        seconds = self.machine.seconds(batch.tokens, batch.depth)
        self.seconds, self._last = self.seconds + seconds, batch.kind
        self.pauses += [seconds / (1 + self._ahead)] * (batch.kind is BatchKind.PREFILL)
        self._ahead = self._ahead + 1 if batch.early else 0
        noise = self._noise.uniform(2, 10) if self._noise.random() < 0.05 else self._noise.uniform(1, 1.1)
        delay = 0 if batch.kind in self._started else self.slow_start
        self._started.add(batch.kind)
        self.costs[batch.kind].record(batch.tokens, batch.depth, seconds * noise + delay)
        return batch


def job(slot, state, held, pending):
    generated = int(state is JobState.DECODE)
    return ScheduledJob(slot, make_job(stream=True), PrefixKey("", b""), state, slot, held, pending, generated)


def prefill_share(machine, tokens, **noise):
    """A prompt arrives while somebody reads. Return its speed as a share of the best fixed chunk's, and the pauses."""
    simulation, prompt = Simulation(machine, **noise), job(1, JobState.PREFILL, 0, tokens + 1)
    while prompt.pending > 1:
        if (item := simulation.step([job(0, JobState.DECODE, 500, 1), prompt]).items[0]).job is prompt:
            prompt.held, prompt.pending = prompt.held + item.count, prompt.pending - item.count

    def fixed(chunk):
        calls = [machine.seconds(min(chunk, tokens - held), held + chunk / 2) for held in range(0, tokens, chunk)]
        keeps_pause = max(calls) <= PAUSE or chunk <= machine.device.tile
        return sum(calls) + len(calls) * machine.seconds(1, 500) if keeps_pause else math.inf

    return min(map(fixed, CHUNKS)) / simulation.seconds, simulation.pauses


def draft_share(machine, replies, hit_rate, steps=1000, **noise):
    """Each draft token is right with `hit_rate`. Return the speed as a share of the best fixed draft length's."""
    simulation, probs = Simulation(machine, **noise), tuple(hit_rate**n for n in DRAFTS[1:])
    jobs = [job(slot, JobState.DECODE, 200, 1) for slot in range(replies)]
    for reply in jobs:
        reply.draft = Draft((0,) * len(probs), probs)
    made = sum(1 + sum(probs[: item.drafted]) for _ in range(steps) for item in simulation.step(jobs).items)

    def fixed(length):
        return replies * (1 + sum(probs[:length])) / machine.seconds(replies * (1 + length), 200 + (1 + length) / 2)

    return made / simulation.seconds / max(fixed(n) for n in DRAFTS if replies * (1 + n) <= simulation.limits.n_outputs)


def shares(machine, seeds=range(3)):
    """The worst share over the seeds, with and without a slow first call."""
    noises = [{"seed": seed, "slow_start": slow} for seed in seeds for slow in (0, 5)]
    prompt = 16_000 if machine.device is GPU else 4000
    found = {"prompt": min(prefill_share(machine, prompt, **noise)[0] for noise in noises)}
    for replies, hit_rate in ((1, 0.9), (1, 0.5), (8, 0.8)):
        found[f"{replies} drafting at {hit_rate}"] = min(draft_share(machine, replies, hit_rate, **n) for n in noises)
    return found


if __name__ == "__main__":
    for name, simulated in MACHINES.items():
        print(f"{name}:", ", ".join(f"{case} {share:.2f}" for case, share in shares(simulated, range(10)).items()))
