"""Draws the README's two plots from runs of the default `lm`, and prints their figures.

memory.svg   the process's memory against depth; the stored run at depth 96 takes 5 GB
budget.svg   the time of a step against the budget; run it on an idle machine
"""

from pathlib import Path

from harness.bench import ENDLESS, FOLDER, make_parser, open_bench
from harness.chart import Axis, draw
from harness.job import Job
from harness.tables import MIB, mib, print_table
from harness.timing import Contender, interleave
from harness.workloads import Lm

DEPTHS = (3, 12, 24, 48, 96)
BUDGETS, ROUNDS = 7, 15


def plot_memory(lm: Job) -> str:
    def process_mib(depth: int, *options: str) -> float:
        return lm.train("--steps=1", f"--depth={depth}", *options).resident_bytes / MIB

    offloaded = "--update-in-backward", f"--offload={lm.bench.build}", "--budget=64MiB"
    ways = {
        "stored": ("--memory=store",),
        "reversed": ("--memory=reverse",),
        "offloaded": offloaded,
    }
    lines = {
        way: [(depth, process_mib(depth, *options)) for depth in DEPTHS]
        for way, options in ways.items()
    }
    rows = [[way, *(f"{size:,.1f}" for _, size in points)] for way, points in lines.items()]
    print_table(["process MiB at depth", *map(str, DEPTHS)], rows)
    sizes = [size for points in lines.values() for _, size in points]
    up = Axis.decades("the whole process, MiB", min(sizes), max(sizes))
    return draw("lm: memory against depth", Axis.linear("depth", max(DEPTHS)), up, lines)


def plot_time(lm: Job) -> str:
    """The rounds are interleaved, so that a slow spell of the machine does not bend the line."""
    budgets = lm.budgets(BUDGETS)
    endless = lm.command("train", f"--steps={ENDLESS}")
    contenders = [Contender(mib(at), endless.with_options(f"--budget={at}")) for at in budgets]
    timings = interleave(contenders, ROUNDS)
    times = {at: timings[each].ms for at, each in zip(budgets, contenders, strict=True)}
    print_table(["budget, MiB", "step, ms"], [[mib(at), f"{ms:.0f}"] for at, ms in times.items()])
    return draw(
        "lm: time against budget",
        Axis.linear("--budget, MiB", max(budgets) / MIB),
        Axis.linear("step, ms", max(times.values())),
        {"auto": [(budget / MIB, ms) for budget, ms in times.items()]},
    )


def main() -> None:
    parser = make_parser("plots", __doc__)
    parser.epilog = "Other options go to every run."
    parser.set_defaults(threads=2, into=FOLDER.parent / "docs")
    parser.add_argument("--into", type=Path, metavar="FOLDER", help="default: docs")
    arguments, others = parser.parse_known_args()
    with open_bench(arguments) as bench:
        lm = Job(bench, "lm", bench.data(Lm()), ("--val-fraction=0", *others))
        (arguments.into / "memory.svg").write_text(plot_memory(lm))
        (arguments.into / "budget.svg").write_text(plot_time(lm))


if __name__ == "__main__":
    main()
