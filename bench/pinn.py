"""Times a physics-informed network's step beside PyTorch's.

Exits with 1 if the target is not met.
"""

import sys

from harness.bench import add_count, make_parser, open_bench
from harness.rivals import peer_command
from harness.tables import print_table, report_targets
from harness.timing import median_times

STEPS = 499  # the example then prints only its summary


def main() -> int:
    parser = make_parser("pinn", __doc__)
    add_count(parser, "rounds", 5)
    arguments = parser.parse_args()
    with open_bench(arguments) as bench:
        commands = {"neap": bench.command(bench.build / "examples/physics_informed", STEPS)}
        for threads in sorted({1, bench.threads}):
            peer = peer_command(bench, "torch", "pinn_steps", STEPS, threads)
            commands[f"PyTorch, threads: {threads}"] = peer
        times = median_times(commands, arguments.rounds)
    print_table(["work", "step, ms"], [[name, f"{ms:.2f}"] for name, ms in times.items()])
    ours, *theirs = times.values()
    ratio = ours / min(theirs)
    return report_targets({f"{ratio:.2f} of the peer's step, at most 0.5": ratio <= 0.5})


if __name__ == "__main__":
    sys.exit(main())
