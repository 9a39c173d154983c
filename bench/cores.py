"""Times each workload's step on 1, 2, 4, 8 and 16 cores, as far as the machine has them.

Each time is printed as it comes. Exits with 1 if a program fails.
"""

import sys
from dataclasses import replace
from pathlib import Path

from harness.bench import Bench, make_parser, open_bench
from harness.process import ProgramFailed, append_output
from harness.tables import milliseconds
from harness.timing import TURN_SECONDS, interleave
from harness.workloads import Images, Lm, Seq2seq, Workload

CORES = (1, 2, 4, 8, 16)
FULL = (Lm(), Seq2seq(), Images())
TINY = (Lm(depth=1, width=16, context=8), Seq2seq(hidden=4, batch=2), Images(depth=1, batch=1))


def measure(bench: Bench, workload: Workload, seconds: float, profiles: Path | None) -> bool:
    """Returns whether every run succeeded. The profile is of the run on the most cores."""
    succeeded, alone = True, None
    for cores in (each for each in CORES if each <= bench.threads):
        contender = replace(bench, threads=cores).contender(workload, "reverse")
        title = f"{workload.name} on {cores} of {bench.threads} cores"
        try:
            timing = interleave([contender], 1, seconds)[contender]
        except ProgramFailed as failure:
            print(f"{title}: {failure}")
            succeeded = False
            continue
        alone = timing.ms if cores == 1 else alone
        gain = f", {alone / timing.ms:.1f} times as fast as on 1" if alone and cores > 1 else ""
        print(f"{title}: {milliseconds(timing.ms)} ms, {timing.gflops:,.0f} GFLOP/s{gain}")
    steps = contender.command.without("--json").with_options("--steps=3", "--profile")
    return (not profiles or append_output(steps, profiles, title)) and succeeded


def main() -> int:
    parser = make_parser("cores", __doc__)
    parser.add_argument("--profiles", type=Path, help="a file to add profiles to")
    parser.add_argument("--emulate", action="store_true", help="rehearse with a few tiny steps")
    arguments = parser.parse_args()
    workloads, seconds = (TINY, 0.0) if arguments.emulate else (FULL, TURN_SECONDS)
    with open_bench(arguments) as bench:
        results = [measure(bench, each, seconds, arguments.profiles) for each in workloads]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
