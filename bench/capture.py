"""Times small models' steps with and without --capture.

Exits with 1 if the two give different losses.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path
from statistics import median

from compare import Run, Runner, print_table, report_targets

# Each model's options, and what replaces them in a rehearsal.
MODELS = {
    "lm": ("--depth=12 --width=32 --heads=2 --context=16 --batch=2 --dropout=0.1", "--depth=1"),
    "seq2seq": ("--hidden=32 --batch=4", "--hidden=4"),
}


def write_pairs(path: Path) -> None:
    """Words and their reversals, which serve as plain text too."""
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefgh", k=12)) for _ in range(400)]
    path.write_text("".join(f"{word}\t{word[::-1]}\n" for word in words))


def losses(run: Run) -> list[float]:
    return [line["loss"] for line in run.lines if "ms" in line]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--emulate", action="store_true", help="rehearse with a few tiny steps")
    args = parser.parse_args()
    steps = 4 if args.emulate else 200
    rows, targets = [], {}
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(args.build, Path(folder) / "pairs", threads=1)
        write_pairs(runner.text)
        for model, (options, smaller) in MODELS.items():
            command = [
                *(str(args.build / "cli/neap"), "train", model, "--json", f"--data={runner.text}"),
                *(f"--device={args.device}", "--threads=1", f"--steps={steps}", "--val-fraction=0"),
                *options.split(),
                *([smaller] if args.emulate else []),
            ]
            rounds = [
                (runner.run(*command), runner.run(*command, "--capture"))
                for _ in range(args.rounds)
            ]
            times = [median(pair[side].step_ms for pair in rounds) for side in (0, 1)]
            rows.append([f"{model} {options}", *(f"{time:.3f}" for time in times)])
            targets[f"{model}: the same {steps} losses, captured and not"] = all(
                losses(plain) == losses(captured) for plain, captured in rounds
            )
    print_table([f"on {args.device}", "plain step, ms", "captured step, ms"], rows)
    return 0 if report_targets(targets) else 1


if __name__ == "__main__":
    sys.exit(main())
