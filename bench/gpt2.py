"""Fine-tunes the real GPT-2 within its budgets, and exits with 1 if a target is missed.

Every step trains on the same batch, so its loss must fall, and the next window of the text is held
out. transformers scores the model before, and each saved folder after.
"""

import sys
from pathlib import Path
from statistics import median

from harness.bench import FOLDER, Bench, make_parser, open_bench
from harness.job import Job
from harness.process import run
from harness.rivals import peer_command
from harness.tables import MIB, print_table, report_targets

CONTEXT, BATCH = 1024, 4
TRAINING_TOKENS = BATCH * CONTEXT + 1
LOSS_TOLERANCE = 1e-4
MOST_MIB_OVER_BUDGET = 64

# The budget in MiB, and the options.
RECIPES = {
    "every weight": (1280, ["--update-in-backward", "--optimizer-state=int8", "--lr=2e-5"]),
    "LoRA of rank 8": (800, ["--lora=8", "--lr=1e-3"]),
}


def measure(bench: Bench, model: str, text: Path, steps: int) -> int:
    tokens, saved = bench.scratch / "tokens.npy", bench.scratch / "saved"
    sizes = [f"--context={CONTEXT}", f"--training={TRAINING_TOKENS}"]
    peer = peer_command(bench, "torch", "gpt2_transformers", *sizes)
    start = run(peer.with_options(model, tokens, f"--text={text}")).summary
    print(f"transformers: loss {start['loss']:.6f}, held out {start['val_loss']:.6f}")

    shared = [f"--init={start['folder']}", "--no-shuffle", f"--val-fraction={1 / (BATCH + 1)}"]
    shared += [f"--context={CONTEXT}", f"--batch={BATCH}", f"--steps={steps}", "--warmup=0"]
    rows = []
    verdicts: dict[str, bool] = {}
    for name, (budget, recipe) in RECIPES.items():
        job = Job(bench, "lm", tokens, (*shared, *recipe, f"--budget={budget}MiB"))
        plan, result = job.plan(), job.train(f"--save={saved}", "--overwrite")
        losses, peak = [line["loss"] for line in result.lines[:-1]], result.summary["peak_bytes"]
        first_gap = abs(losses[0] - start["loss"])
        saved_gap = abs(
            result.summary["val_loss"] - run(peer.with_options(saved, tokens)).summary["val_loss"]
        )
        verdicts |= {
            f"{name}: the first loss is transformers'": first_gap <= LOSS_TOLERANCE,
            f"{name}: the loss falls": losses[-1] < losses[0],
            f"{name}: the peak is the plan's, within budget": (
                peak == plan["peak_bytes"] <= budget * MIB
            ),
            f"{name}: the process is within {MOST_MIB_OVER_BUDGET} MiB of the budget": (
                result.resident_bytes <= (budget + MOST_MIB_OVER_BUDGET) * MIB
            ),
            f"{name}: transformers scores the saved folder alike": saved_gap <= LOSS_TOLERANCE,
        }
        seconds = median(line["ms"] for line in result.lines[:-1]) / 1000
        memory = [f"{count / MIB:,.0f}" for count in (budget * MIB, peak, result.resident_bytes)]
        scores = [f"{losses[0]:.3f} to {losses[-1]:.3f}", f"{result.summary['val_loss']:.3f}"]
        rows.append([name, *memory, *scores, f"{first_gap:.0e}, {saved_gap:.0e}", f"{seconds:.1f}"])
    header = ["trained", "budget MiB", "arena MiB", "process MiB", "loss", "held out"]
    print_table([*header, "from transformers", "step, s"], rows)
    return report_targets(verdicts)


def main() -> int:
    parser = make_parser("gpt2", __doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder or a hub's name")
    parser.add_argument("--text", type=Path, help="to train on (default: the project's docs)")
    parser.add_argument("--steps", type=int, default=3, choices=range(2, 1001), metavar="N")
    arguments = parser.parse_args()
    with open_bench(arguments) as bench:
        if not arguments.text:
            pages = sorted((FOLDER.parent / "docs").glob("*.md"))
            arguments.text = bench.scratch / "text"
            arguments.text.write_bytes(b"\n".join(page.read_bytes() for page in pages))
        return measure(bench, arguments.model, arguments.text, arguments.steps)


if __name__ == "__main__":
    sys.exit(main())
