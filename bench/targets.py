"""Times neap and its peers side by side, and exits with 1 if a speed target is not met.

lm        the reversed step, against the multiply-add peak and the peers' stored steps
bf16      the same in bf16, on a CPU that has it
reversal  the reversed step against neap's own stored one
frugal    the reversed step against PyTorch's checkpointed and reversible ones
seq2seq   the stored step against PyTorch's
images    the reversed step against PyTorch's stored one
dispatch  a chain of tiny ops against PyTorch's
threads   two threads against one
manners   all threads against one, beside a busy process
startup   the time before the first step
scaling   ten times the depth, and ten times the batch
"""

import argparse
import sys
from dataclasses import asdict

from harness.bench import Bench, add_count, make_parser, open_bench
from harness.rivals import PYTHONS, allocator, version_of
from harness.rows import ROWS, Heat, Results, Row
from harness.tables import mib, milliseconds, print_table
from harness.timing import Contender, interleave
from harness.workloads import Lm

OUTCOMES = {True: "met", False: "NOT MET", None: "skipped"}


def describe(bench: Bench) -> None:
    device = bench.describe_device()
    print(f"neap on {bench.device} ({device['description']}), threads {bench.threads}")
    for library in PYTHONS:
        print(library, version_of(library) or "is not installed, and is skipped")
    print("the peers use", allocator()[0])


def figures_of(results: Results, contender: Contender) -> list[str]:
    timing = results.timings[contender]
    middle, least, most = map(milliseconds, (timing.ms, min(timing.rounds), max(timing.rounds)))
    cells = [contender.name, f"{middle} ({least} to {most})"]
    if contender.flops:
        cells += [f"{contender.flops / 1e9:,.1f}", f"{results.share_of_peak(contender):.1%}"]
        cells += [mib(timing.summary()["working_bytes"])]
    return [*cells, *["-"] * (5 - len(cells)), mib(timing.resident_bytes)]


def run_heat(bench: Bench, heat: Heat, contenders: list[Contender], rounds: int) -> Results:
    if not contenders:
        return Results({}, 0)
    print(f"\n{heat.title}")
    peak, rounds = bench.peak(), min(rounds, heat.most_rounds or rounds)
    timings = interleave([peak, *contenders], rounds)
    # A peak from a busy moment would flatter every step.
    best = max(timings.pop(peak).lines, key=lambda trial: float(trial["gflops"]))
    results = Results(timings, best["gflops"])
    print(f"rounds {rounds}; peak {best['gflops']} GFLOP/s with {best['instruction_set']}")
    print_table(
        ["", "step, ms", "GFLOP", "of peak", "working MiB", "process MiB"],
        [figures_of(results, contender) for contender in sorted(timings, key=lambda c: c.name)],
    )
    return results


def measure(bench: Bench, rows: list[Row], rounds: int) -> int:
    """Returns the exit status."""
    heats: dict[Heat, list[Contender]] = {}
    for row in rows:
        heats.setdefault(row.heat, []).extend(row.contenders)
    results = {heat: run_heat(bench, heat, members, rounds) for heat, members in heats.items()}
    verdicts = [row.judge(results[row.heat]) for row in rows]
    print_table(
        ["work", "figure", "target", ""],
        [
            [row.work, verdict.figure, row.target, OUTCOMES[verdict.met]]
            for row, verdict in zip(rows, verdicts, strict=True)
        ],
    )
    return int(any(verdict.met is False for verdict in verdicts))


def row_name(text: str) -> str:
    if text not in ROWS:
        raise argparse.ArgumentTypeError(f"there is no row '{text}': try {', '.join(ROWS)}")
    return text


def main() -> int:
    parser = make_parser("targets", __doc__)
    parser.add_argument("rows", nargs="*", type=row_name, metavar="ROW", help="default: all")
    for name, default in {"rounds": 5, **asdict(Lm())}.items():
        add_count(parser, name, default)
    arguments = parser.parse_intermixed_args()
    if not arguments.device.startswith("cpu"):
        parser.error("the targets are for the CPU, and scripts/gpu-check measures a GPU")
    lm = Lm(**{name: getattr(arguments, name) for name in asdict(Lm())})
    with open_bench(arguments) as bench:
        describe(bench)
        if lm != Lm() or bench.threads != 2:
            print("The targets were set for the default sizes and for two threads.")
        names = dict.fromkeys(arguments.rows or ROWS)
        rows = [row for name in names for row in ROWS[name](bench, lm)]
        return measure(bench, rows, arguments.rounds)


if __name__ == "__main__":
    sys.exit(main())
