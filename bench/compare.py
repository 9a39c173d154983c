"""Measures a training step of `lm` against its targets, and exits with 1 if one is missed.

speed    neap's three policies and PyTorch's three modes, beside the machine's multiply-add peak
memory   the memory of neap's reversed step at two depths
context  its working memory at contexts of 1,024 to 16,384, at depth 2 and batch 1
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from lm_size import FLOPS_FORMULA, Size

MIB = 1 << 20
WARM_UP_STEPS = 2

LEAST_SHARE_OF_PEAK = 0.55
MOST_WORKING_MIB = 24
MOST_MIB_FROM_ARENA_PEAK = 64
MOST_MIB_FROM_STATE = 96
MEMORY_DEPTHS = (12, 96)
CONTEXTS = (1024, 2048, 4096, 8192, 16384)


@dataclass(frozen=True)
class Contender:
    library: str
    mode: str

    def __str__(self) -> str:
        return f"{self.library} {self.mode}"

    def flops(self, size: Size) -> int:
        return size.step_flops(replayed=self.mode not in ("store", "stored"))


REVERSE = Contender("neap", "reverse")
RIVALS = (Contender("PyTorch", "checkpointed"), Contender("PyTorch", "reversible"))
CONTENDERS = (
    Contender("neap", "store"),
    Contender("PyTorch", "stored"),
    Contender("neap", "recompute"),
    RIVALS[0],
    REVERSE,
    RIVALS[1],
)


@dataclass(frozen=True)
class Run:
    """The lines of JSON that a process printed, and its peak resident size."""

    lines: list[dict[str, Any]]
    resident_bytes: int

    @property
    def summary(self) -> dict[str, Any]:
        return self.lines[-1]

    @property
    def step_ms(self) -> float:
        return median([float(line["ms"]) for line in self.lines if "ms" in line][WARM_UP_STEPS:])


@dataclass(frozen=True)
class Runner:
    """Starts each measurement as a process of its own, with the same number of threads."""

    build: Path
    text: Path
    threads: int

    def run(self, *command: str | Path) -> Run:
        environment = os.environ | {"OMP_NUM_THREADS": str(self.threads)}
        process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
        assert process.stdout is not None
        with process.stdout:
            lines = [json.loads(line) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            sys.exit(f"exit status {process.returncode} from {' '.join(map(str, command))}")
        return Run(lines, 1024 * usage.ru_maxrss)

    def peak(self) -> Run:
        return self.run(self.build / "bench/peak")

    def train(self, contender: Contender, size: Size, steps: int, *extra: str) -> Run:
        options = [*size.options(), f"--steps={steps}", f"--threads={self.threads}", *extra]
        if contender.library == "PyTorch":
            script = Path(__file__).with_name("lm_torch.py")
            return self.run(sys.executable, script, f"--mode={contender.mode}", *options)
        options += [f"--memory={contender.mode}", f"--data={self.text}", "--val-fraction=0"]
        return self.run(self.build / "cli/neap", "train", "lm", "--json", *options)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown, with its columns lined up."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print()


def mib(count: float) -> str:
    return f"{count / MIB:,.1f}"


def report_targets(targets: dict[str, bool]) -> bool:
    for target, met in targets.items():
        print("met:   " if met else "MISSED:", target)
    return all(targets.values())


@dataclass(frozen=True)
class Rounds:
    """Interleaved timings. Ratios are taken within a round, where the machine changes least."""

    size: Size
    peaks: list[float]
    runs: dict[Contender, list[Run]]

    def times(self, contender: Contender) -> list[float]:
        return [run.step_ms for run in self.runs[contender]]

    def share_of_peak(self, contender: Contender) -> float:
        """Of the best round's peak, since one measured in a busy moment would flatter the step."""
        return contender.flops(self.size) / 1e6 / median(self.times(contender)) / max(self.peaks)

    def time_over_reverse(self, contender: Contender) -> float:
        pairs = zip(self.times(contender), self.times(REVERSE), strict=True)
        return median(theirs / ours for theirs, ours in pairs)


def run_rounds(runner: Runner, size: Size, count: int, steps: int) -> Rounds:
    rounds = Rounds(size, [], {contender: [] for contender in CONTENDERS})
    for index in range(count):
        peak = runner.peak().summary
        rounds.peaks.append(peak["gflops"])
        print(f"round {index + 1}: peak {peak['gflops']} GFLOP/s ({peak['instruction_set']})")
        # Nobody always runs first, or always after the same neighbour.
        for contender in random.Random(index).sample(CONTENDERS, len(CONTENDERS)):
            rounds.runs[contender].append(runner.train(contender, size, WARM_UP_STEPS + steps))
    return rounds


def speed_row(runner: Runner, rounds: Rounds, contender: Contender) -> list[str]:
    times = rounds.times(contender)
    memory = rounds.runs[contender][0]
    if contender.library == "PyTorch":  # it has no arena to ask
        memory = runner.train(contender, rounds.size, 2, "--measure-memory")
    return [
        str(contender),
        f"{median(times):,.0f} ({min(times):,.0f} to {max(times):,.0f})",
        f"{contender.flops(rounds.size) / 1e9:,.1f}",
        f"{rounds.share_of_peak(contender):.1%}",
        f"{rounds.time_over_reverse(contender):.2f}",
        mib(memory.summary["working_bytes"]),
        mib(median(run.resident_bytes for run in rounds.runs[contender])),
    ]


def measure_speed(runner: Runner, size: Size, count: int, steps: int) -> bool:
    print(f"lm: {size}; {runner.threads} threads")
    print(f"FLOPs: {FLOPS_FORMULA}")
    print(f"Medians of {count} rounds, each the median of {steps} steps after {WARM_UP_STEPS}")
    rounds = run_rounds(runner, size, count, steps)
    version = rounds.runs[RIVALS[0]][0].summary["version"]
    print(f"The peak is {max(rounds.peaks)} GFLOP/s, the best round's; PyTorch is {version}")
    print_table(
        ["", "step, ms", "GFLOP", "of peak", f"time / {REVERSE}", "working MiB", "process MiB"],
        [speed_row(runner, rounds, contender) for contender in sorted(CONTENDERS, key=str)],
    )
    fast_enough = rounds.share_of_peak(REVERSE) >= LEAST_SHARE_OF_PEAK
    targets = {f"{REVERSE} runs at {LEAST_SHARE_OF_PEAK:.0%} of the peak or more": fast_enough}
    for rival in RIVALS:
        targets[f"{REVERSE} beats {rival}"] = rounds.time_over_reverse(rival) > 1
    return report_targets(targets)


def measure_memory(runner: Runner, size: Size, steps: int) -> bool:
    print(f"{REVERSE}, {steps} steps, {runner.threads} threads, in MiB")
    rows, targets = [], {}
    for depth in MEMORY_DEPTHS:
        deep = replace(size, depth=depth)
        run = runner.train(REVERSE, deep, steps)
        working, peak = run.summary["working_bytes"], run.summary["peak_bytes"]
        resident, state = run.resident_bytes, deep.state_bytes()
        rows.append([str(deep), *map(mib, (working, peak, resident, state))])
        for name, count, most in (
            ("working_bytes", working, MOST_WORKING_MIB),
            ("resident size, from peak_bytes", abs(resident - peak), MOST_MIB_FROM_ARENA_PEAK),
            ("resident size, from the state", abs(resident - state), MOST_MIB_FROM_STATE),
        ):
            targets[f"depth {depth}: {name}: {mib(count)} MiB, at most {most}"] = (
                count <= most * MIB
            )
    state_name = "state: weights, gradients, optimizer"
    print_table(["lm", "working_bytes", "peak_bytes", "peak resident size", state_name], rows)
    return report_targets(targets)


def measure_context(runner: Runner, size: Size) -> bool:
    """Working memory is the same at any depth, so a shallow model shows it in less time."""
    print(f"{REVERSE}, 1 step, {runner.threads} threads")
    sizes = [replace(size, depth=2, batch=1, context=context) for context in CONTEXTS]
    working = {each: runner.train(REVERSE, each, 1).summary["working_bytes"] for each in sizes}
    print_table(
        ["lm", "working MiB", "bytes per position"],
        [
            [str(each), mib(count), f"{count / each.context:,.0f}"]
            for each, count in working.items()
        ],
    )
    return report_targets(
        {
            f"from {short.context} to {long.context}, working_bytes grows no faster than the "
            "context": working[long] * short.context <= working[short] * long.context
            for short, long in pairwise(sizes)
        }
    )


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("speed", "memory", "context"))
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    counts = {"rounds": 5, "steps": 5, "threads": len(os.sched_getaffinity(0))}
    for name, default in (counts | asdict(Size())).items():
        parser.add_argument(
            f"--{name}", type=positive, default=default, metavar="N", help=f"default: {default}"
        )
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    size = Size(args.depth, args.width, args.heads, args.context, args.batch)
    if size != Size():
        print("The targets were set for the default size, which this is not.")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text"
        text.write_bytes(random.Random(0).randbytes(MIB))
        runner = Runner(args.build, text, args.threads)
        if args.what == "speed":
            met = measure_speed(runner, size, args.rounds, args.steps)
        elif args.what == "context":
            met = measure_context(runner, size)
        else:
            met = measure_memory(runner, size, args.steps)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
