"""Draws the README's two plots from runs of the default `lm`, and prints their figures.

memory.svg   working memory against depth, under each policy; the stored run at depth 96 takes 5 GB
budget.svg   the time of a step against the budget; run it on an idle machine
"""

import argparse
import random
import tempfile
from pathlib import Path
from statistics import median

from budgets import Workload
from chart import Axis, draw
from compare import MIB, WARM_UP_STEPS, Runner, mib, print_table

DEPTHS = (3, 12, 24, 48, 96)
POLICIES = ("store", "recompute", "reverse")
BUDGETS, ROUNDS, TIMED_STEPS = 7, 3, 3


def plot_memory(lm: Workload) -> str:
    def working_mib(policy: str, depth: int) -> float:
        run = lm.train("--steps=1", f"--depth={depth}", f"--memory={policy}")
        return int(run.summary["working_bytes"]) / MIB

    lines = {
        policy: [(depth, working_mib(policy, depth)) for depth in DEPTHS] for policy in POLICIES
    }
    rows = [[policy, *(f"{size:,.1f}" for _, size in points)] for policy, points in lines.items()]
    print_table(["working MiB at depth", *map(str, DEPTHS)], rows)
    sizes = [size for points in lines.values() for _, size in points]
    up = Axis.decades("working memory, MiB", min(sizes), max(sizes))
    return draw("lm: memory against depth", Axis.linear("depth", max(DEPTHS)), up, lines)


def plot_time(lm: Workload) -> str:
    """The rounds are interleaved, so that a slow spell of the machine does not bend the line."""
    budgets, steps = lm.budgets(BUDGETS), f"--steps={WARM_UP_STEPS + TIMED_STEPS}"
    rounds = [
        [lm.train(steps, f"--budget={budget}").step_ms for budget in budgets] for _ in range(ROUNDS)
    ]
    times = dict(zip(budgets, map(median, zip(*rounds, strict=True)), strict=True))
    print_table(["budget, MiB", "step, ms"], [[mib(at), f"{ms:.0f}"] for at, ms in times.items()])
    return draw(
        "lm: time against budget",
        Axis.linear("--budget, MiB", max(budgets) / MIB),
        Axis.linear("step, ms", max(times.values())),
        {"auto": [(budget / MIB, ms) for budget, ms in times.items()]},
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="bench/run plots",
        description=__doc__,
        epilog="Other options, such as --device, go to every run.",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    docs = Path(__file__).resolve().parent.parent / "docs"
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=2, metavar="N", help="default: 2")
    parser.add_argument("--into", type=Path, default=docs, metavar="FOLDER", help="default: docs")
    args, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(args.build, Path(folder) / "text", args.threads)
        runner.text.write_bytes(random.Random(0).randbytes(MIB))
        lm = Workload(runner, ["lm", f"--data={runner.text}", "--val-fraction=0", *others])
        (args.into / "memory.svg").write_text(plot_memory(lm))
        (args.into / "budget.svg").write_text(plot_time(lm))


if __name__ == "__main__":
    main()
