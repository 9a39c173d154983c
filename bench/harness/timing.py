"""Times contenders side by side.

Each is one process that takes steps without end, and prints a line with "ms" for each. All stay
alive, so each compiles and warms up once, and all but one are stopped, so no idle thread spins.
"""

import random
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from harness.process import Command, Line, Process, run

TURN_SECONDS = 0.7


@dataclass(frozen=True)
class Contender:
    name: str
    command: Command
    flops: int = 0  # of a step


@dataclass
class Timing:
    contender: Contender
    rounds: list[float] = field(default_factory=list)  # the median step of each turn, in ms
    lines: list[Line] = field(default_factory=list)  # all that it printed
    resident_bytes: int = 0

    @property
    def ms(self) -> float:
        return median(self.rounds)

    @property
    def gflops(self) -> float:
        return 1e-6 * self.contender.flops / self.ms

    def over(self, other: "Timing") -> float:
        """The ratio of times, taken within each round, where the machine changes least."""
        return median(a / b for a, b in zip(self.rounds, other.rounds, strict=True))

    def summary(self) -> Line:
        """A peer opens with its memory. neap closes with it, and so needs a run that ends."""
        if "step" in self.lines[0]:
            return run(self.contender.command.with_options("--steps=1")).summary
        return self.lines[0]


def take_turn(process: Process, timing: Timing, seconds: float) -> None:
    def next_step_ms() -> float:
        while True:
            timing.lines.append(process.next_line())
            if "ms" in timing.lines[-1]:
                return float(timing.lines[-1]["ms"])

    process.resume()
    next_step_ms()  # warms up, and its time includes the pause
    end, times = time.monotonic() + seconds, [next_step_ms()]
    while time.monotonic() < end:
        times.append(next_step_ms())
    timing.lines += process.pause()
    timing.rounds.append(median(times))


def interleave(
    contenders: Iterable[Contender], rounds: int, seconds: float = TURN_SECONDS
) -> dict[Contender, Timing]:
    """Gives each a turn in every round: one step that does not count, and `seconds` of others."""
    timings = {contender: Timing(contender) for contender in contenders}
    processes: dict[Contender, Process] = {}
    with ExitStack() as stack:
        for index in range(rounds):
            if rounds > 1:
                print(f"round {index + 1} of {rounds}", file=sys.stderr)
            # Nobody always runs first, or always after the same neighbour.
            for contender in random.Random(index).sample(list(timings), len(timings)):
                if contender not in processes:
                    processes[contender] = stack.enter_context(Process(contender.command))
                take_turn(processes[contender], timings[contender], seconds)
        for contender, process in processes.items():
            timings[contender].resident_bytes = process.resident_bytes()
    return timings


def seconds_to_first_step(command: Command) -> float:
    start = time.monotonic()
    with Process(command) as process:
        step_ms = float(process.next_line()["ms"])
        return time.monotonic() - start - step_ms / 1000


def median_times(commands: dict[str, Command], rounds: int) -> dict[str, float]:
    """Of the `step_ms` that each prints at its end. They take turns."""
    times = [[run(each).summary["step_ms"] for each in commands.values()] for _ in range(rounds)]
    return dict(zip(commands, map(median, zip(*times, strict=True)), strict=True))
