"""Times the stored step of `seq2seq` beside PyTorch's, and exits with 1 unless neap's is faster."""

import argparse
import os
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from compare import Runner, positive, print_table, report_targets


@dataclass(frozen=True)
class Side:
    steps: int
    symbols: int

    def sentences(self, count: int, length: int, reserved: int) -> list[str]:
        """Together they use every symbol but the `reserved` ones, which the command adds."""
        alphabet = [chr(ord("!") + i) for i in range(self.symbols - reserved)]
        draw = random.Random(0)
        first = "".join(alphabet + draw.choices(alphabet, k=count * length))
        return [first[i * length : (i + 1) * length] for i in range(count)]


# The shapes that the first 10,000 English-French pairs of Tatoeba give.
SOURCE, TARGET = Side(steps=16, symbols=71), Side(steps=59, symbols=90)
BATCH, HIDDEN = 64, 256
STEPS, WARM_UP_STEPS = 40, 5


def write_pairs(path: Path) -> None:
    sources = SOURCE.sentences(BATCH * STEPS, SOURCE.steps, reserved=1)
    targets = TARGET.sentences(BATCH * STEPS, TARGET.steps - 2, reserved=3)
    path.write_text("".join(f"{a}\t{b}\n" for a, b in zip(sources, targets, strict=True)))


def time_neap(runner: Runner) -> float:
    options = [f"--data={runner.text}", f"--steps={STEPS}", f"--threads={runner.threads}"]
    options += [f"--batch={BATCH}", f"--hidden={HIDDEN}", "--memory=store", "--val-fraction=0"]
    run = runner.run(runner.build / "cli/neap", "train", "seq2seq", "--json", *options)
    return median(float(line["ms"]) for line in run.lines[WARM_UP_STEPS:STEPS])


def measure(runner: Runner, peer: Path, rounds: int) -> bool:
    ours, theirs, name = [], [], ""
    for index in range(2 * rounds):
        if index % 4 in (0, 3):  # each goes first in every other round
            ours.append(time_neap(runner))
        else:
            summary = runner.run(sys.executable, peer).summary
            theirs.append(float(summary["step_ms"]))
            name = summary["peer"]
    ratio = median(a / b for a, b in zip(theirs, ours, strict=True))
    print(f"seq2seq, {runner.threads} threads; medians of {rounds} rounds of {STEPS} steps")
    rows = [
        [who, f"{median(times):.1f} ({min(times):.1f} to {max(times):.1f})", f"{share:.2f}"]
        for who, times, share in (("neap store", ours, 1), (name, theirs, ratio))
    ]
    print_table(["", "step, ms", "time / neap"], rows)
    return report_targets({f"neap store beats {name}": ratio > 1})


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run seq2seq", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=positive, default=5, metavar="N")
    parser.add_argument(
        "--threads", type=positive, default=len(os.sched_getaffinity(0)), metavar="N"
    )
    parser.add_argument(
        "--peer",
        type=Path,
        default=Path(__file__).with_name("seq2seq_torch.py"),
        help='a Python script whose last line is JSON with "peer" and "step_ms"',
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        pairs = Path(folder) / "pairs"
        write_pairs(pairs)
        return 0 if measure(Runner(args.build, pairs, args.threads), args.peer, args.rounds) else 1


if __name__ == "__main__":
    sys.exit(main())
