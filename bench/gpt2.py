"""Fine-tunes the real GPT-2 within its budgets, and exits with 1 if a target is missed.

Every step trains on the same batch, so its loss must fall, and the next window of the text is held
out. transformers scores the model before, and each saved folder after.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from compare import MIB, Runner, print_table, report_targets

CONTEXT, BATCH = 1024, 4
TRAINING_TOKENS = BATCH * CONTEXT + 1
LOSS_TOLERANCE = 1e-4
MOST_MIB_OVER_BUDGET = 64

# The budget in MiB, and the options.
RECIPES = {
    "every weight": (1280, ["--update-in-backward", "--optimizer-state=int8", "--lr=2e-5"]),
    "LoRA of rank 8": (800, ["--lora=8", "--lr=1e-3"]),
}


def measure(runner: Runner, model: str, steps: int, scratch: Path) -> bool:
    tokens, saved = scratch / "tokens.npy", scratch / "saved"
    sizes = [f"--context={CONTEXT}", f"--training={TRAINING_TOKENS}"]
    peer = [sys.executable, str(Path(__file__).with_name("gpt2_transformers.py")), *sizes]
    start = runner.run(*peer, model, tokens, f"--text={runner.text}").summary
    print(f"transformers: loss {start['loss']:.6f}, held out {start['val_loss']:.6f}")

    neap = runner.build / "cli/neap"
    shared = ["lm", "--json", f"--init={start['folder']}", f"--data={tokens}", "--no-shuffle"]
    shared += [f"--context={CONTEXT}", f"--batch={BATCH}", f"--steps={steps}", "--warmup=0"]
    shared += [f"--val-fraction={1 / (BATCH + 1)}", f"--threads={runner.threads}"]
    rows = []
    verdicts: dict[str, bool] = {}
    for name, (budget, recipe) in RECIPES.items():
        options = [*shared, *recipe, f"--budget={budget}MiB"]
        plan = runner.run(neap, "plan", *options).summary
        run = runner.run(neap, "train", *options, f"--save={saved}")
        losses, peak = [line["loss"] for line in run.lines[:-1]], run.summary["peak_bytes"]
        first_gap = abs(losses[0] - start["loss"])
        saved_gap = abs(
            run.summary["val_loss"] - runner.run(*peer, saved, tokens).summary["val_loss"]
        )
        verdicts |= {
            f"{name}: the first loss is transformers'": first_gap <= LOSS_TOLERANCE,
            f"{name}: the loss falls": losses[-1] < losses[0],
            f"{name}: the peak is the plan's, within budget": peak
            == plan["peak_bytes"]
            <= budget * MIB,
            f"{name}: the process is within {MOST_MIB_OVER_BUDGET} MiB of the budget": (
                run.resident_bytes <= (budget + MOST_MIB_OVER_BUDGET) * MIB
            ),
            f"{name}: transformers scores the saved folder alike": saved_gap <= LOSS_TOLERANCE,
        }
        seconds = median(line["ms"] for line in run.lines[:-1]) / 1000
        memory = [f"{count / MIB:,.0f}" for count in (budget * MIB, peak, run.resident_bytes)]
        scores = [f"{losses[0]:.3f} to {losses[-1]:.3f}", f"{run.summary['val_loss']:.3f}"]
        rows.append([name, *memory, *scores, f"{first_gap:.0e}, {saved_gap:.0e}", f"{seconds:.1f}"])
    header = ["trained", "budget MiB", "arena MiB", "process MiB", "loss", "held out"]
    print_table([*header, "from transformers", "step, s"], rows)
    return report_targets(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run gpt2", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder or a hub's name")
    parser.add_argument("--text", type=Path, help="to train on (default: the project's docs)")
    parser.add_argument("--steps", type=int, default=3, choices=range(2, 1001), metavar="N")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if not arguments.text:
            pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
            arguments.text = scratch / "text"
            arguments.text.write_bytes(b"\n".join(page.read_bytes() for page in pages))
        runner = Runner(arguments.build, arguments.text, arguments.threads)
        sys.exit(0 if measure(runner, arguments.model, arguments.steps, scratch) else 1)


if __name__ == "__main__":
    main()
