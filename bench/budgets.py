"""Checks the budget's promises at the workloads' default sizes, and exits with 1 if one is broken.

Each workload trains for two steps on random data, is evaluated and is saved, at ten budgets from
the least to the stored peak.
"""

import argparse
import random
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from compare import MIB, Run, Runner, mib, print_table, report_targets

BUDGETS = 10
MOST_WORKING_MIB = 16
DEPTHS = (12, 96)


@dataclass(frozen=True)
class Workload:
    runner: Runner
    options: list[str]

    def command(self, verb: str, *extra: str) -> list[str]:
        neap = str(self.runner.build / "cli/neap")
        return [neap, verb, *self.options, "--json", f"--threads={self.runner.threads}", *extra]

    def plan(self, *extra: str) -> dict[str, Any]:
        return self.runner.run(*self.command("plan", *extra)).summary

    def train(self, *extra: str) -> Run:
        return self.runner.run(*self.command("train", *extra))

    def least_budget(self, *extra: str) -> int:
        return int(self.plan(*extra)["min_budget_bytes"])

    def budgets(self, count: int) -> list[int]:
        least, most = self.least_budget(), int(self.plan("--memory=store")["peak_bytes"])
        return [least + (most - least) * i // (count - 1) for i in range(count)]


def write_images(folder: Path) -> None:
    """The second batch of each split is a short one."""
    count, side, generator = 170, 28, random.Random(0)
    for split in ("train", "t10k"):
        pixels = generator.randbytes(count * side * side)
        labels = bytes(generator.randrange(10) for _ in range(count))
        header = struct.pack(">4I", 0x803, count, side, side)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(header + pixels)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, count) + labels
        )


def write_pairs(path: Path) -> None:
    """They are long enough for several segments of time, or there would be nothing to replay."""
    generator = random.Random(0)
    texts = ["".join(generator.choices(ascii_lowercase, k=200)) for _ in range(140)]
    path.write_text("".join(f"{text}\t{text[::-1]}\n" for text in texts))


def check_budgets(workload: Workload, saved: Path) -> dict[str, bool]:
    workload.train("--memory=store", f"--save={saved}")
    stored, budgets = saved.read_bytes(), workload.budgets(BUDGETS)
    rows, flops, capped, exact, same = [], [], True, True, True
    for budget in budgets:
        plan = workload.plan(f"--budget={budget}")
        run = workload.train(f"--budget={budget}", f"--save={saved}").summary
        capped &= run["peak_bytes"] <= budget and "val_loss" in run
        exact &= run["peak_bytes"] == plan["peak_bytes"]
        same &= saved.read_bytes() == stored
        flops.append(plan["flops"])
        extra = plan["extra_flops"] / (plan["flops"] - plan["extra_flops"])
        rows.append([mib(budget), mib(plan["peak_bytes"]), mib(run["peak_bytes"]), f"{extra:.1%}"])
    name = workload.options[0]
    print_table([f"{name}: budget, MiB", "planned peak", "peak", "extra arithmetic"], rows)
    too_little = workload.command("train", f"--budget={budgets[0] * 99 // 100}")
    refusal = subprocess.run(too_little, capture_output=True, text=True, check=False)
    return {
        f"{name}: every run trains, evaluates and saves under its cap": capped,
        f"{name}: every peak is the planned one": exact,
        f"{name}: every run saves the stored run's bits": same,
        f"{name}: arithmetic never rises with the budget": all(a >= b for a, b in pairwise(flops)),
        f"{name}: 1% under the least budget is refused": (
            refusal.returncode == 1 and not refusal.stdout and str(budgets[0]) in refusal.stderr
        ),
    }


def check_depths(lm: Workload) -> dict[str, bool]:
    targets = {}
    for depth in DEPTHS:
        least = lm.least_budget(f"--depth={depth}")
        working = lm.train(f"--depth={depth}", f"--budget={least}").summary["working_bytes"]
        target = f"lm of depth {depth} works in {mib(working)} MiB, at most {MOST_WORKING_MIB}"
        targets[target] = working <= MOST_WORKING_MIB * MIB
    return targets


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="bench/run budgets",
        description=__doc__,
        epilog="Other options, such as --device, go to every run.",
    )
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=2, metavar="N", help="default: 2")
    args, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runner = Runner(args.build, folder / "text", args.threads)
        runner.text.write_bytes(random.Random(0).randbytes(30000))
        write_images(folder)
        write_pairs(folder / "pairs")
        data = {"lm": runner.text, "images": folder, "seq2seq": folder / "pairs"}
        workloads = {
            model: Workload(runner, [model, f"--data={path}", "--steps=2", *others])
            for model, path in data.items()
        }
        targets: dict[str, bool] = {}
        for workload in workloads.values():
            targets |= check_budgets(workload, folder / "saved")
        targets |= check_depths(workloads["lm"])
    return 0 if report_targets(targets) else 1


if __name__ == "__main__":
    sys.exit(main())
