"""Times and profiles a step of an `lm` of GPT-2's size beside PyTorch, for scripts/gpu-check.

Each time is printed as it comes, the most wanted first. Exits with 1 if a program fails, or if a
reversed step is slower than compiled PyTorch's checkpointed one, or in bf16 than 1.3 of its stored.
"""

import argparse
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.bench import Bench, make_parser, open_bench
from harness.process import ProgramFailed, append_output
from harness.rivals import pytorch, version_of
from harness.tables import mib, milliseconds, report_targets
from harness.timing import TURN_SECONDS, Contender, interleave
from harness.workloads import Lm

GPT2 = Lm(depth=12, width=768, heads=12, context=1024, batch=16, vocabulary=50257)
TINY = Lm(depth=1, width=16, heads=2, context=8, batch=2, vocabulary=300)
BYTES_PER_SEQUENCE = 2 << 30  # enough for PyTorch to store a step of GPT2 in f32


@dataclass
class Comparison:
    bench: Bench
    lm: Lm
    profiles: Path
    emulate: bool
    verdicts: list[int] = field(default_factory=list)  # exit statuses

    def judge(self, target: str, met: bool) -> None:
        self.verdicts.append(report_targets({target: met}))

    def time(self, contender: Contender) -> float | None:
        """Alone, since two may not fit."""
        try:
            timing = interleave([contender], 1, 0 if self.emulate else TURN_SECONDS)[contender]
            peak = timing.summary().get("peak_bytes", 0)
        except ProgramFailed as failure:
            self.judge(f"{contender.name} runs: {failure}", False)
            return None
        rate = timing.gflops / 1000
        print(
            f"{contender.name}: {milliseconds(timing.ms)} ms, {rate:,.1f} TFLOP/s, {mib(peak)} MiB"
        )
        return timing.ms

    def time_and_profile(self, contender: Contender) -> float | None:
        ms = self.time(contender)
        steps = contender.command.without("--json").with_options("--steps=3", "--profile")
        if not append_output(steps, self.profiles, contender.name):
            self.judge(f"{contender.name} is profiled", False)
        return ms

    def time_neap(self, policy: str, precision: str, profile: bool) -> float | None:
        contender = self.bench.contender(
            self.lm, policy, f"--precision={precision}", note=precision
        )
        return self.time_and_profile(contender) if profile else self.time(contender)

    def time_pytorch(self, mode: str, precision: str, profile: bool) -> float | None:
        bench = replace(self.bench, device="cpu") if self.emulate else self.bench
        (contender,) = pytorch(bench, self.lm, mode, compiled=True, precision=precision)
        options = [f"--profile={self.profiles}"] * profile
        return self.time(replace(contender, command=contender.command.with_options(*options)))

    def report(
        self, step: str, mode: str, ours: float | None, theirs: float | None, most: float | None
    ) -> None:
        if not ours or not theirs:
            return
        ratio = f"{step} takes {ours / theirs:.2f} of PyTorch's {mode} time"
        if most and not self.emulate:
            self.judge(f"{ratio}, at most {most}", ours <= most * theirs)
        else:
            print(ratio)

    def compare(self, precision: str, in_full: bool = False) -> None:
        ours = self.time_neap("reverse", precision, in_full)
        checkpointed = self.time_pytorch("checkpointed", precision, in_full)
        self.report(f"{precision}: reversed", "checkpointed", ours, checkpointed, 1)
        if in_full:
            stored = self.time_pytorch("stored", precision, False)
            self.report(f"{precision}: reversed", "stored", ours, stored, 1.3)
            ours = self.time_neap("store", precision, False)
            self.report(f"{precision}: stored", "stored", ours, stored, None)


def parse_arguments(name: str, description: str | None) -> argparse.Namespace:
    parser = make_parser(name, description)
    parser.set_defaults(device="cuda", threads=min(parser.get_default("threads"), 8))
    parser.add_argument("--profiles", type=Path, required=True, help="a file to add them to")
    parser.add_argument("--emulate", action="store_true", help="rehearse, and judge no time")
    arguments = parser.parse_args()
    if not version_of("torch"):
        sys.exit("PyTorch is not installed")
    return arguments


def main() -> int:
    arguments = parse_arguments("gpu", __doc__)
    with open_bench(arguments) as bench:
        gpu = bench.describe_device()
        batch = max(1, min(GPT2.batch, gpu["memory_bytes"] // BYTES_PER_SEQUENCE - 1))
        lm = TINY if arguments.emulate else replace(GPT2, batch=batch)
        print(f"{gpu['description']}; PyTorch {version_of('torch')}; lm: {lm}")
        comparison = Comparison(bench, lm, arguments.profiles, arguments.emulate)
        comparison.compare("bf16", in_full=True)
        if arguments.emulate:
            print("Emulated: these times say nothing about a GPU.")
        for precision in () if arguments.emulate else ("tf32", "f32"):
            comparison.compare(precision)
    return max(comparison.verdicts, default=0)


if __name__ == "__main__":
    sys.exit(main())
