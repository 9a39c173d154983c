"""Finds the share of a step that could keep 32 cores busy, on a machine with any number.

One run is traced on the usual threads, for each kernel call's time, and one on 32, for its tasks.
Exits with 1 if the target is not met.
"""

import json
import sys
from collections import Counter
from itertools import dropwhile
from pathlib import Path

from chat import RECIPE, RECIPE_DATA
from harness.bench import Bench, make_parser, open_bench
from harness.process import Command, Line, run
from harness.rivals import peer_command
from harness.tables import print_table, report_targets
from harness.workloads import Lm

CORES, SHARE = 32, 0.95
GPT2 = Lm(depth=12, width=768, heads=12, context=1024, batch=1)


def is_update(call: Line) -> bool:
    return bool(call["cat"] == "update")


def trace(bench: Bench, command: Command) -> list[Line]:
    """The calls of the second step. The first also pays for the arena's pages."""
    path = bench.scratch / "trace.json"
    run(command.with_options("--steps=2", f"--trace={path}", "--overwrite"))
    events = json.loads(path.read_text())["traceEvents"]
    calls = [event for event in events if "tasks" in event.get("args", ())]
    return list(dropwhile(is_update, dropwhile(lambda call: not is_update(call), calls)))


def share_in_kernels(command: Command) -> float:
    lines = run(command.with_options("--steps=2", "--profile")).lines
    return next(float(line["share"]) for line in lines if line.get("profile") == "total")


def measure(bench: Bench, name: str, command: Command) -> dict[str, bool]:
    """The host's time between kernels counts as narrow too."""
    timed, wide = trace(bench, command), trace(bench, command.with_options(f"--threads={CORES}"))
    whole, share = sum(call["dur"] for call in timed) / share_in_kernels(command), 0.0
    narrow: Counter[str] = Counter()
    for call, same_call in zip(timed, wide, strict=True):
        if same_call["args"]["tasks"] >= CORES:
            share += call["dur"] / whole
        else:
            narrow[f"{call['cat']} {call['name']}: {call['args']['kernel']}"] += call["dur"]
    rows = [[f"{time / whole:.1%}", kernel] for kernel, time in narrow.most_common(5)]
    print_table(["share", f"{name}, in calls of fewer than {CORES} tasks"], rows)
    return {f"{name}: {share:.1%} has {CORES} tasks or more, at least {SHARE:.0%}": share >= SHARE}


def main() -> int:
    parser = make_parser("tasks", __doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=Path, help="conversations to tune that model on")
    arguments = parser.parse_args()
    with open_bench(arguments) as bench:
        verdicts = measure(bench, "lm at GPT-2's size", bench.train(GPT2))
        if arguments.chats:
            peer = peer_command(bench, "torch", "chat_peft", arguments.model, arguments.chats, 0)
            options = f"--init={run(peer).summary['folder']}", *RECIPE, *RECIPE_DATA
            verdicts |= measure(bench, "chat", bench.neap("train", "lm", arguments.chats, *options))
        else:
            print("skipped: chat, which needs --chats")
    return report_targets(verdicts)


if __name__ == "__main__":
    sys.exit(main())
