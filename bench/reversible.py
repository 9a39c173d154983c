"""Times a Glow and a graph network beside PyTorch, and measures the Glow's memory against depth.

Exits with 1 if a target is not met.
"""

import sys

from harness.bench import Bench, add_count, make_parser, open_bench
from harness.process import run
from harness.rivals import peer_command
from harness.tables import milliseconds, print_table, report_targets
from harness.timing import median_times
from harness.workloads import Images

DEPTHS = (4, 32)
FLOW_STEPS = 20


def memory_growth(bench: Bench, policy: str) -> int:
    plan = bench.command(bench.build / "cli/neap", "plan", "flow", "--json", f"--memory={policy}")
    shallow, deep = (run(plan.with_options(f"--depth={depth}")).summary for depth in DEPTHS)
    return int(deep["working_bytes"] - shallow["working_bytes"])


def main() -> int:
    parser = make_parser("reversible", __doc__)
    add_count(parser, "rounds", 3)
    arguments = parser.parse_args()
    with open_bench(arguments) as bench:
        flow = bench.neap("train", "flow", bench.data(Images()), f"--steps={FLOW_STEPS}")
        flow = flow.with_options("--val-fraction=0")
        graph = bench.command(bench.build / "bench/graph_steps", bench.device, bench.threads)
        peer = peer_command(bench, "torch", "reversible_steps")
        commands = {
            "flow, neap reversed": flow,
            "flow, PyTorch stored": peer.with_options("flow", FLOW_STEPS),
            "flow, PyTorch channels last": peer.with_options("flow-channels-last", FLOW_STEPS),
            "graph, neap": graph,
            "graph, PyTorch reversed by hand": peer.with_options("graph", 4),
        }
        times = median_times(commands, arguments.rounds)
        growth = memory_growth(bench, "reverse") / memory_growth(bench, "recompute")
    print_table(["work", "step, ms"], [[name, milliseconds(ms)] for name, ms in times.items()])
    our_flow, *their_flows, our_graph, their_graph = times.values()
    flows, graphs = our_flow / min(their_flows), our_graph / their_graph
    return report_targets(
        {
            f"flow: {flows:.2f} of the peer's step, at most 1": flows <= 1,
            f"flow: memory grows {growth:.3f} as fast as recomputed, at most 1/8": growth <= 1 / 8,
            f"graph: {graphs:.2f} of the peer's step, at most 0.6": graphs <= 0.6,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
