"""The benchmarks' own parts: their formulas, their timing and their verdicts."""

import sys

import pytest
from harness.bench import Bench
from harness.process import Command, run
from harness.rows import Heat, Results, against_peers, multiple
from harness.timing import Contender, Timing, interleave
from harness.workloads import Images, Lm, Seq2seq
from peers.op_cases import CASES
from peers.op_times import public_ops

# A step claims the time that it is told, or 1,000 ms if another process ran in the middle of it.
STEPPER = """
import os, sys, time
baton, ms = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT), sys.argv[2]
print('{"working_bytes": 7}')
while True:
    os.pwrite(baton, ms.encode(), 0)
    time.sleep(0.002)
    print('{"ms": %s}' % (ms if os.pread(baton, 1, 0) == ms.encode() else 1000), flush=True)
"""


def python(script, *arguments):
    return Command((sys.executable, "-S", "-c", script, *arguments))


@pytest.mark.parametrize(
    ("workload", "policy"),
    [(Lm(depth=2), "store"), (Lm(depth=2), "reverse"), (Seq2seq(), "store"), (Images(), "reverse")],
)
def test_a_formula_counts_the_products_that_the_command_plans(
    workload, policy, pytestconfig, tmp_path
):
    """A plan also counts pointwise work, and the scores that attention computes a second time."""
    data = Bench(tmp_path, tmp_path, "cpu", 1).data(workload)
    plan = Command(()).with_options(pytestconfig.getoption("--neap"), "plan", workload.name)
    options = [
        *workload.options(),
        "--json",
        f"--data={data}",
        f"--memory={policy}",
        "--val-fraction=0",
    ]
    planned = run(plan.with_options(*options)).summary["flops"]
    assert 0.96 * planned < workload.step_flops(replayed=policy == "reverse") <= planned


def test_contenders_run_one_at_a_time_and_no_pause_is_timed(tmp_path):
    contenders = [Contender(ms, python(STEPPER, str(tmp_path / "baton"), ms)) for ms in "123"]
    timings = list(interleave(contenders, rounds=4, seconds=0).values())
    assert [timing.rounds for timing in timings] == [[1] * 4, [2] * 4, [3] * 4]
    assert timings[2].over(timings[1]) == 1.5
    assert timings[0].summary() == {"working_bytes": 7}


def test_a_contender_that_fails_ends_the_benchmark():
    command = python("print('{\"ms\": 1}'); raise SystemExit(3)")
    with pytest.raises(SystemExit, match="exit status 3"):
        interleave([Contender("failing", command)], rounds=1)
    with pytest.raises(SystemExit, match="exit status 3"):
        run(command)


OURS, SLOW, FAST = (Contender(name, Command(()), flops=10**9) for name in ("ours", "slow", "fast"))


def results(ours_ms, peak_gflops):
    times = {OURS: ours_ms, SLOW: 100, FAST: 20}
    return Results({each: Timing(each, [ms]) for each, ms in times.items()}, peak_gflops)


@pytest.mark.parametrize(
    ("ours_ms", "peak_gflops", "f32", "met"),
    [
        (10, 1000, True, True),
        (11, 1000, True, False),
        (20, 71, True, True),  # 70.4% of the peak
        (20, 72, True, False),
        (20, 71, False, False),
    ],
)
def test_a_ratio_to_the_fastest_peer_is_also_met_at_70_percent(ours_ms, peak_gflops, f32, met):
    row = against_peers("", Heat(""), OURS, [SLOW, FAST], 0.5, f32)
    assert row.judge(results(ours_ms, peak_gflops)).met is met


def test_a_row_without_its_peers_is_skipped_and_runs_nobody():
    row = against_peers("", Heat(""), OURS, [], 0.5)
    assert row.judge(results(1, 1)).met is None
    assert not row.contenders


@pytest.mark.parametrize(
    ("bound", "met"),
    [({"least": 5}, True), ({"least": 6}, False), ({"most": 5}, True), ({"most": 4}, False)],
)
def test_a_multiple_is_held_to_its_bound(bound, met):
    assert multiple("", Heat(""), SLOW, FAST, **bound).judge(results(1, 1)).met is met


def test_every_public_op_has_a_case_to_time():
    assert {"add", "split", "apply_lstm", "random_normal"} < public_ops() == CASES.keys()
