"""Checks the budget's promises at the workloads' default sizes, and exits with 1 if one is broken.

Each workload trains for two steps on random data, is evaluated and is saved, at ten budgets from
the least to the stored peak, and again with --offload.
"""

import random
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from string import ascii_lowercase

from harness.bench import make_parser, open_bench
from harness.job import Job
from harness.tables import MIB, mib, print_table, report_targets
from harness.workloads import write_images, write_reversals

BUDGETS = 10
MOST_WORKING_MIB = 20
DEPTHS = (12, 96)


def check_budgets(job: Job, saved: Path) -> dict[str, bool]:
    job.train("--memory=store", f"--save={saved}", "--overwrite")
    stored, budgets = saved.read_bytes(), job.budgets(BUDGETS)
    rows, flops, capped, exact, same = [], [], True, True, True
    for budget in budgets:
        plan = job.plan(f"--budget={budget}")
        run = job.train(f"--budget={budget}", f"--save={saved}", "--overwrite").summary
        capped &= run["peak_bytes"] <= budget and "val_loss" in run
        exact &= run["peak_bytes"] == plan["peak_bytes"]
        same &= saved.read_bytes() == stored
        flops.append(plan["flops"])
        extra = plan["extra_flops"] / (plan["flops"] - plan["extra_flops"])
        rows.append([mib(budget), mib(plan["peak_bytes"]), mib(run["peak_bytes"]), f"{extra:.1%}"])
    name = job.model + ", offloaded" * job.options[-1].startswith("--offload")
    print_table([f"{name}: budget, MiB", "planned peak", "peak", "extra arithmetic"], rows)
    too_little = job.command("train", f"--budget={budgets[0] * 99 // 100}")
    refusal = subprocess.run(too_little.arguments, capture_output=True, text=True, check=False)
    return {
        f"{name}: every run trains, evaluates and saves under its cap": capped,
        f"{name}: every peak is the planned one": exact,
        f"{name}: every run saves the stored run's bits": same,
        f"{name}: arithmetic never rises with the budget": all(a >= b for a, b in pairwise(flops)),
        f"{name}: 1% under the least budget is refused": (
            refusal.returncode == 1 and not refusal.stdout and str(budgets[0]) in refusal.stderr
        ),
    }


def check_depths(lm: Job) -> dict[str, bool]:
    targets = {}
    for depth in DEPTHS:
        least = lm.least_budget(f"--depth={depth}")
        working = lm.train(f"--depth={depth}", f"--budget={least}").summary["working_bytes"]
        target = f"lm of depth {depth} works in {mib(working)} MiB, at most {MOST_WORKING_MIB}"
        targets[target] = working <= MOST_WORKING_MIB * MIB
    return targets


def main() -> int:
    parser = make_parser("budgets", __doc__)
    parser.epilog = "Other options go to every run."
    parser.set_defaults(threads=2)
    arguments, others = parser.parse_known_args()
    with open_bench(arguments) as bench:
        jobs = {
            model: Job(bench, model, bench.scratch / model, ("--steps=2", *others))
            for model in ("lm", "images", "seq2seq")
        }
        jobs["lm"].data.write_bytes(random.Random(0).randbytes(30000))
        write_images(jobs["images"].data, 170)  # so that the second batch is a short one
        # Long enough for several segments of time, or there would be nothing to replay.
        write_reversals(jobs["seq2seq"].data, 140, 200, ascii_lowercase)
        targets: dict[str, bool] = {}
        for job in jobs.values():
            offloaded = replace(job, options=(*job.options, f"--offload={bench.build}"))
            for each in (job, offloaded):
                targets |= check_budgets(each, bench.scratch / "saved")
        return report_targets(targets | check_depths(jobs["lm"]))


if __name__ == "__main__":
    sys.exit(main())
