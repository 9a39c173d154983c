"""Measures the memory of the reversed `lm`, and exits with 1 if a target is not met.

It runs at depths 12 and 96, and then one sequence at contexts of 1,024 to 16,384.
"""

import sys
from itertools import pairwise

from harness.bench import Bench, make_parser, open_bench
from harness.process import run
from harness.tables import MIB, mib, print_table, report_targets
from harness.workloads import Lm

MOST_WORKING_MIB = 20
MOST_MIB_FROM_ARENA_PEAK = 64
MOST_MIB_FROM_STATE = 96
DEPTHS = (12, 96)
CONTEXTS = (1024, 2048, 4096, 8192, 16384)


def measure_depths(bench: Bench) -> dict[str, bool]:
    rows, targets = [], {}
    for depth in DEPTHS:
        lm = Lm(depth=depth)
        result = run(bench.train(lm, "--steps=2"))
        working, peak = result.summary["working_bytes"], result.summary["peak_bytes"]
        resident, state = result.resident_bytes, lm.state_bytes()
        rows.append([str(depth), *map(mib, (working, state, peak, resident))])
        for name, count, most in (
            ("working_bytes", working, MOST_WORKING_MIB),
            ("resident size, from peak_bytes", abs(resident - peak), MOST_MIB_FROM_ARENA_PEAK),
            ("resident size, from the state", abs(resident - state), MOST_MIB_FROM_STATE),
        ):
            targets[f"depth {depth}: {name}: {mib(count)} MiB, at most {most}"] = (
                count <= most * MIB
            )
    state_name = "state: weights, gradients, optimizer"
    print_table(["depth", "working MiB", state_name, "arena MiB", "process MiB"], rows)
    return targets


def measure_contexts(bench: Bench) -> dict[str, bool]:
    """Working memory is the same at any depth, so a shallow model shows it in less time."""

    def working_bytes(context: int) -> int:
        command = bench.train(Lm(depth=2, batch=1, context=context), "--steps=1")
        return int(run(command).summary["working_bytes"])

    working = {context: working_bytes(context) for context in CONTEXTS}
    print_table(
        ["context", "working MiB", "bytes per position"],
        [[f"{at:,}", mib(count), f"{count / at:,.0f}"] for at, count in working.items()],
    )
    return {
        f"from {short} to {long}, working_bytes grows no faster than the context": (
            working[long] * short <= working[short] * long
        )
        for short, long in pairwise(CONTEXTS)
    }


def main() -> int:
    with open_bench(make_parser("memory", __doc__).parse_args()) as bench:
        return report_targets(measure_depths(bench) | measure_contexts(bench))


if __name__ == "__main__":
    sys.exit(main())
