"""The speed targets: who takes part in each, and how it is judged."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

from harness.bench import Bench
from harness.process import Command, Process
from harness.rivals import jax, pytorch, pytorch_tiny_ops
from harness.timing import Contender, Timing, interleave, seconds_to_first_step
from harness.workloads import Images, Lm, Seq2seq, Workload

ENOUGH_OF_PEAK, LM_OF_PEAK = 0.70, 0.80
SCALE, SCALE_ROUNDS = 10, 2
STARTS = 5
NO_PEER = "no peer is installed"


@dataclass(frozen=True)
class Results:
    timings: dict[Contender, Timing]
    peak_gflops: float

    def share_of_peak(self, contender: Contender) -> float:
        return self.timings[contender].gflops / self.peak_gflops

    def ratio(self, contender: Contender, other: Contender) -> float:
        return self.timings[contender].over(self.timings[other])

    def fastest(self, contenders: list[Contender]) -> Contender:
        return min(contenders, key=lambda contender: self.timings[contender].ms)


@dataclass(frozen=True)
class Verdict:
    figure: str
    met: bool | None = None  # None if it was skipped, and then the figure says why


@dataclass(frozen=True)
class Heat:
    """The contenders of all rows with one heat are timed together."""

    title: str
    most_rounds: int | None = None


@dataclass(frozen=True)
class Row:
    work: str
    target: str
    judge: Callable[[Results], Verdict]
    heat: Heat = Heat("")
    contenders: tuple[Contender, ...] = ()

    def skipped(self, reason: str) -> "Row":
        return Row(self.work, self.target, lambda _: Verdict(reason))


def heat_of(workload: Workload) -> Heat:
    return Heat(f"{workload.name}: {workload}")


def against_peers(
    work: str, heat: Heat, ours: Contender, peers: list[Contender], most: float, f32: bool = True
) -> Row:
    """In f32, a ratio that would need more than 70% of the peak is met by reaching that."""

    def judge(results: Results) -> Verdict:
        peer, share = results.fastest(peers), results.share_of_peak(ours)
        ratio = results.ratio(ours, peer)
        figure = f"{ratio:.3f} of {peer.name}" + f"; {share:.1%} of peak" * f32
        return Verdict(figure, ratio <= most or (f32 and share >= ENOUGH_OF_PEAK))

    target = f"{most} of the fastest peer" + f", or {ENOUGH_OF_PEAK:.0%} of peak" * f32
    row = Row(work, target, judge, heat, (ours, *peers))
    return row if peers else row.skipped(NO_PEER)


def multiple(
    work: str, heat: Heat, slower: Contender, faster: Contender, least: float = 0, most: float = 0
) -> Row:
    """How many times as long one takes as the other, with one bound or the other."""

    def judge(results: Results) -> Verdict:
        ratio = results.ratio(slower, faster)
        return Verdict(f"{ratio:.3f} times", ratio >= least if least else ratio <= most)

    target = f"at least {least}" if least else f"at most {most}"
    return Row(work, target, judge, heat, (slower, faster))


def stored_pytorch(bench: Bench, workload: Workload, precision: str = "f32") -> list[Contender]:
    eager = pytorch(bench, workload, precision=precision)
    return eager + pytorch(bench, workload, compiled=True, precision=precision)


def lm_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    ours = bench.contender(lm, "reverse")

    def judge(results: Results) -> Verdict:
        share = results.share_of_peak(ours)
        return Verdict(f"{share:.1%} of peak", share >= LM_OF_PEAK)

    yield Row("`lm`, reversed", f"{LM_OF_PEAK:.0%} of peak", judge, heat_of(lm), (ours,))
    peers = stored_pytorch(bench, lm) + jax(bench, lm)
    yield against_peers("`lm`, reversed, against stored", heat_of(lm), ours, peers, 0.75)


def cpu_has_bf16() -> bool:
    """The kernel is asked, and not neap, which could otherwise excuse itself."""
    return not {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(
        Path("/proc/cpuinfo").read_text().split()
    )


def bf16_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    ours = bench.contender(lm, "reverse", "--precision=bf16", note="bf16")
    peers = stored_pytorch(bench, lm, "bf16")
    work = "`lm`, reversed, bf16, against stored"
    row = against_peers(work, heat_of(lm), ours, peers, 0.85, f32=False)
    yield row if cpu_has_bf16() and not bench.only_avx2 else row.skipped("no bf16 instructions")


def reversal_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    pair = bench.contender(lm, "reverse"), bench.contender(lm, "store")
    yield multiple("`lm`, time reversed over stored", heat_of(lm), *pair, most=1.35)


def frugal_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    ours = bench.contender(lm, "reverse")
    peers = pytorch(bench, lm, "checkpointed") + pytorch(bench, lm, "reversible")
    work = "`lm`, reversed, against checkpointed or reversible"
    yield against_peers(work, heat_of(lm), ours, peers, 1.0, f32=False)


def seq2seq_rows(bench: Bench, _: Lm) -> Iterator[Row]:
    size = Seq2seq()
    ours, peers = bench.contender(size, "store"), pytorch(bench, size)

    def judge(results: Results) -> Verdict:
        ratio = results.ratio(ours, peers[0])
        share = results.share_of_peak(ours) * (1 - size.looked_up_flops(False) / ours.flops)
        figure = f"{ratio:.3f} of PyTorch; {share:.1%} of peak, on what neap multiplies"
        return Verdict(figure, ratio <= 0.5 or share >= 0.85)

    row = Row("`seq2seq`, stored", "0.5, or 85% of peak", judge, heat_of(size), (ours, *peers))
    yield row if peers else row.skipped(NO_PEER)


def images_rows(bench: Bench, _: Lm) -> Iterator[Row]:
    size = Images()
    ours, peers = bench.contender(size, "reverse"), stored_pytorch(bench, size)
    yield against_peers("`images`, reversed, against stored", heat_of(size), ours, peers, 0.8)


def dispatch_rows(bench: Bench, _: Lm) -> Iterator[Row]:
    program = bench.command(bench.build / "bench/tiny_ops", bench.device, bench.threads)
    ours, peers = Contender("neap", program), pytorch_tiny_ops(bench)
    heat = Heat("1,000 alternating adds and tanh on 16 floats, forward and backward")
    theirs = peers[0] if peers else ours
    row = multiple("tiny ops, rate over PyTorch's", heat, theirs, ours, least=10)
    yield row if peers else row.skipped(NO_PEER)


def threads_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    def on(threads: int) -> Contender:
        note = "" if threads == bench.threads else f"threads {threads}"
        return replace(bench, threads=threads).contender(lm, "reverse", note=note)

    row = multiple("`lm`, rate of two threads over one", heat_of(lm), on(1), on(2), least=1.8)
    yield row if bench.threads > 1 else row.skipped("there is one thread")


def manners_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    def judge(workload: Workload, _: Results) -> Verdict:
        pair = [replace(bench, threads=n).contender(workload, "store") for n in (1, bench.threads)]
        with Process(Command((sys.executable, "-c", "while True: pass"))):
            one, every = interleave(pair, STARTS).values()
        return Verdict(f"{every.over(one):.3f} times", every.over(one) <= 1.15)

    for workload in lm, Seq2seq():
        work = f"`{workload.name}` beside a busy process, time of all threads over one"
        row = Row(work, "at most 1.15", partial(judge, workload))
        yield row if bench.threads > 1 else row.skipped("there is one thread")


def startup_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    def judge(_: Results) -> Verdict:
        command = bench.neap("train", lm.name, bench.data(lm), *lm.options())
        seconds = median(seconds_to_first_step(command) for _ in range(STARTS))
        return Verdict(f"{seconds:.3f} s", seconds < 0.3)

    yield Row("`lm`, from the command's start to the first step's", "under 0.3 s", judge)


def scaling_rows(bench: Bench, lm: Lm) -> Iterator[Row]:
    """A deeper `seq2seq` is left out: its later layers have wider inputs than its first."""
    cases: list[tuple[Workload, str, list[str]]] = [
        (lm, "reverse", ["depth", "batch"]),
        (Images(), "reverse", ["depth", "batch"]),
        (Seq2seq(), "store", ["batch"]),
    ]
    for workload, policy, sizes in cases:
        heat = Heat(f"{workload.name}, at {SCALE} times its sizes", SCALE_ROUNDS)
        for name in sizes:
            size = SCALE * getattr(workload, name)
            large = bench.contender(
                replace(workload, **{name: size}), policy, note=f"{name} {size}"
            )
            work = f"`{workload.name}`, time at {SCALE} times the {name}"
            most = 1.05 * SCALE if (workload.name, name) == ("images", "batch") else SCALE
            yield multiple(work, heat, large, bench.contender(workload, policy), most=most)


ROWS: dict[str, Callable[[Bench, Lm], Iterator[Row]]] = {
    "lm": lm_rows,
    "bf16": bf16_rows,
    "reversal": reversal_rows,
    "frugal": frugal_rows,
    "seq2seq": seq2seq_rows,
    "images": images_rows,
    "dispatch": dispatch_rows,
    "threads": threads_rows,
    "manners": manners_rows,
    "startup": startup_rows,
    "scaling": scaling_rows,
}
