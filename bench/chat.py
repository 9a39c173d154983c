"""Tunes SmolLM2-135M on conversations beside peft, and exits with 1 if a target is missed.

The data has rows of "messages", each with one answer. With llama.cpp's tools on PATH it also
trains from a Q4_K_M file, and generates beside llama-bench.
"""

import filecmp
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from harness.bench import Bench, add_count, make_parser, open_bench
from harness.job import Job
from harness.process import Run, run
from harness.rivals import peer_command
from harness.tables import MIB, mib, print_table, report_targets

STEPS, TOKENS = 3, 128
RECIPE = ("--batch=8", "--lora=8", "--lr=2e-4", "--warmup=0", "--schedule=constant", "--clip=0")
RECIPE_DATA = ("--no-shuffle", "--val-fraction=0", f"--steps={STEPS}")
Verdicts = dict[str, bool]


def step_seconds(result: Run) -> float:
    return float(median(line["ms"] for line in result.lines[:-1])) / 1000


def tuning(bench: Bench, model: object, data: Path) -> Job:
    return Job(bench, "lm", data, (f"--init={model}", *RECIPE, *RECIPE_DATA))


def compare_steps(bench: Bench, folder: str, data: Path, rounds: int) -> Verdicts:
    peer = peer_command(bench, "torch", "chat_peft", folder, data, STEPS)
    pairs = [(tuning(bench, folder, data).train(), run(peer)) for _ in range(rounds)]
    ratios = [step_seconds(ours) / step_seconds(theirs) for ours, theirs in pairs]
    rows = [
        [f"{step_seconds(ours):.2f}", f"{step_seconds(theirs):.2f}", f"{ratio:.2f}"]
        for (ours, theirs), ratio in zip(pairs, ratios, strict=True)
    ]
    print_table(["neap's step, s", "peft's step, s", "ratio"], rows)
    gap = abs(pairs[0][0].lines[0]["loss"] - pairs[0][1].lines[0]["loss"])
    return {
        f"the first loss is peft's, to {gap:.0e}": gap <= 1e-4,
        "a step takes at most 0.6 of peft's": median(ratios) <= 0.6,
    }


def check_budget(job: Job, name: str, target_mib: int) -> Verdicts:
    least, rows, holds = job.least_budget(), [], True
    folders = [job.bench.scratch / f"{name}-{i}" for i in range(3)]
    for budget, folder in zip((least, target_mib * MIB, 4096 * MIB), folders, strict=True):
        result = job.train(f"--budget={budget}", f"--save={folder}")
        peak = result.summary["peak_bytes"]
        holds &= peak <= budget and result.resident_bytes <= budget + 64 * MIB
        sizes = map(mib, (budget, peak, result.resident_bytes))
        rows.append([name, *sizes, f"{step_seconds(result):.2f}"])
    print_table(["weights", "budget MiB", "arena MiB", "process MiB", "step, s"], rows)
    first, *others = (folder / "checkpoint.neap" for folder in folders)
    return {
        f"{name}: fits {target_mib} MiB, and the process is within 64 MiB of each budget": holds,
        f"{name}: every budget saves the same bits": all(
            filecmp.cmp(first, other, shallow=False) for other in others
        ),
    }


def compare_generation(bench: Bench, path: Path, rounds: int) -> Verdicts:
    ours = bench.command(bench.build / "cli/neap", "sample", "--json", f"--model={path}")
    ours = ours.with_options(f"--device={bench.device}", f"--threads={bench.threads}")
    ours = ours.with_options("--prompt=1, 2, 3, 4,", f"--length={TOKENS}", "--temperature=0")
    theirs = bench.command("llama-bench", "-m", path, "-p", 0, "-n", TOKENS, "-t", bench.threads)
    theirs = theirs.with_options("-r", 1, "-o", "json")
    rates = [
        (
            run(ours).summary["tokens_per_s"],
            json.loads(subprocess.check_output(theirs.arguments))[0]["avg_ts"],
        )
        for _ in range(rounds)
    ]
    rows = [[path.stem, f"{neap:.0f}", f"{peer:.0f}"] for neap, peer in rates]
    print_table(["weights", "neap, tokens/s", "llama.cpp"], rows)
    return {f"{path.stem}: as fast as llama.cpp": median(a / b for a, b in rates) >= 1}


def measure(bench: Bench, model: str, data: Path, rounds: int) -> int:
    folder = run(peer_command(bench, "torch", "chat_peft", model, data, 0)).summary["folder"]
    verdicts = compare_steps(bench, folder, data, rounds)
    verdicts |= check_budget(tuning(bench, folder, data), "bf16", 256)
    if not shutil.which("llama-quantize") or not shutil.which("llama-bench"):
        print("skipped: the GGUF files, which need llama-quantize and llama-bench")
        return report_targets(verdicts)
    whole, neap = bench.scratch / "whole.gguf", bench.build / "cli/neap"
    run(bench.command(neap, "export", "--json", f"--model={folder}", f"--out={whole}"))
    for kind in ("Q8_0", "Q4_K_M"):
        path = bench.scratch / f"{kind}.gguf"
        subprocess.run(["llama-quantize", whole, path, kind], check=True, capture_output=True)
        verdicts |= compare_generation(bench, path, rounds)
    return report_targets(verdicts | check_budget(tuning(bench, path, data), kind, 256))


def main() -> int:
    parser = make_parser("chat", __doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, required=True, help="conversations in JSON Lines")
    add_count(parser, "rounds", 3)
    arguments = parser.parse_args()
    with open_bench(arguments) as bench:
        return measure(bench, arguments.model, arguments.data, arguments.rounds)


if __name__ == "__main__":
    sys.exit(main())
