"""Times a step of an `lm` that fills the GPU, beside PyTorch, for scripts/gpu-check.

Exits with 1 if a reversed step is slower than PyTorch's checkpointed one at either precision.
"""

import argparse
import os
import random
import sys
import tempfile
from pathlib import Path

from compare import MIB, REVERSE, WARM_UP_STEPS, Contender, Runner, mib, print_table, report_targets
from lm_size import Size

TIMED_STEPS = 3
CHECKPOINTED = Contender("PyTorch", "checkpointed")
CONTENDERS = (REVERSE, CHECKPOINTED, Contender("neap", "store"), Contender("PyTorch", "stored"))
PRECISIONS = {"f32": [], "TF32": ["--tf32"]}
TINY = Size(depth=1, width=16, heads=2, context=8, batch=2)


def size_that_fills(memory_bytes: int) -> Size:
    """A stored step then takes about 70% of the memory. A block stores 16 floats per feature."""
    one = Size(depth=24, width=1024, heads=16, context=1024, batch=1)
    sequence_bytes = 4 * 16 * one.depth * one.width * one.context
    batch = int(0.7 * memory_bytes - one.state_bytes()) // sequence_bytes
    # Past 32, steps only get longer.
    return Size(one.depth, one.width, one.heads, one.context, max(1, min(batch, 32)))


def measure(runner: Runner, size: Size, precision: str, torch_device: str) -> float:
    """Prints a table, and returns the reversed step's time over the checkpointed one's."""
    times, rows = {}, []
    for contender in CONTENDERS:
        device = torch_device if contender.library == "PyTorch" else "cuda"
        options = [f"--device={device}", *PRECISIONS[precision]]
        run = runner.train(contender, size, WARM_UP_STEPS + TIMED_STEPS, *options)
        times[contender] = run.step_ms
        rows.append(
            [
                f"{contender} {run.summary.get('version', '')}",
                f"{run.step_ms:,.1f}",
                f"{contender.flops(size) / 1e9 / run.step_ms:,.1f}",
                mib(run.summary.get("peak_bytes", 0)),
            ]
        )
    print_table([precision, "step, ms", "TFLOP/s", "peak MiB"], rows)
    return times[REVERSE] / times[CHECKPOINTED]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--emulate", action="store_true", help="rehearse, and judge nothing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text"
        text.write_bytes(random.Random(0).randbytes(MIB))
        runner = Runner(args.build, text, min(len(os.sched_getaffinity(0)), 8))
        devices = runner.run(args.build / "cli/neap", "devices", "--json").lines
        gpu = next(device for device in devices if device["name"] == "cuda")
        if not gpu["available"]:
            sys.exit(gpu["description"])
        size = TINY if args.emulate else size_that_fills(gpu["memory_bytes"])
        print(f"{gpu['description']}; lm: {size}")
        print(f"Medians of {TIMED_STEPS} steps after {WARM_UP_STEPS}", flush=True)
        ratios = {}
        for precision in PRECISIONS:
            ratios[precision] = measure(runner, size, precision, "cpu" if args.emulate else "cuda")
            sys.stdout.flush()
    if args.emulate:
        print("Emulated: these times say nothing about a GPU.")
        return 0
    targets = {
        f"{precision}: {REVERSE} takes {ratio:.2f} of the time of {CHECKPOINTED}": ratio <= 1
        for precision, ratio in ratios.items()
    }
    return 0 if report_targets(targets) else 1


if __name__ == "__main__":
    sys.exit(main())
