"""Times every public op beside PyTorch's, at shapes and layouts that a seed draws.

Each op is timed forward, and forward with backward, in f32 and f64, at a small, an odd and a large
shape. Exits with 1 if a target is not met, or if an op has no case.
"""

import random
import sys
from statistics import geometric_mean

from harness.bench import add_count, make_parser, open_bench
from harness.process import Line, run
from harness.rivals import peer_command
from harness.tables import print_table, report_targets

MOST, MEAN = 1.25, 0.45


def ratio(line: Line) -> float:
    return float(line["ours"] / line["theirs"])


def describe(line: Line) -> list[str]:
    times = [f"{1e6 * line[side]:,.1f}" for side in ("ours", "theirs")]
    work = f"{line['dtype']} {'both ways' if line['backward'] else 'forward'}"
    return [f"{ratio(line):.2f}", *times, work, line["call"]]


def summarise(lines: list[Line], **kind: str) -> list[str]:
    ratios = [ratio(line) for line in lines if kind.items() <= line.items()]
    over = sum(each > MOST for each in ratios)
    return [*kind.values(), str(len(ratios)), f"{geometric_mean(ratios):.2f}", str(over)]


def main() -> int:
    parser = make_parser("ops", __doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help="such as softmax; default: all")
    parser.add_argument("--seed", type=int, help="default: a new one")
    add_count(parser, "rounds", 2)
    add_count(parser, "worst", 30)
    arguments = parser.parse_args()
    seed = random.randrange(10**6) if arguments.seed is None else arguments.seed
    print(f"seed {seed}", flush=True)
    with open_bench(arguments) as bench:
        machine = bench.build / "bench/libop_rig.so", bench.scratch, bench.device, bench.threads
        options = *machine, seed, arguments.rounds, *arguments.ops
        lines = run(peer_command(bench, "torch", "op_times", *options)).lines
    lines.sort(key=ratio, reverse=True)
    header = ["ratio", "neap, µs", "PyTorch, µs", "work", "call"]
    print_table(header, [describe(line) for line in lines[: arguments.worst]])
    kinds = sorted({(line["size"], line["dtype"]) for line in lines})
    print_table(
        ["size", "dtype", "rows", "geometric mean", f"over {MOST}"],
        [summarise(lines, size=size, dtype=dtype) for size, dtype in kinds],
    )
    worst, mean = ratio(lines[0]), geometric_mean(map(ratio, lines))
    return report_targets(
        {
            f"the worst is {worst:.2f} of PyTorch's time, at most {MOST}": worst <= MOST,
            f"the geometric mean is {mean:.2f}, at most {MEAN}": mean <= MEAN,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
