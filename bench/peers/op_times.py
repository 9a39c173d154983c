"""Times ops in neap and in PyTorch by turns, in one process, and prints a line of JSON for each."""

import argparse
import ctypes as c
import itertools
import json
import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from peers.op_cases import CASES, Function
from peers.op_draws import SIZES, Draw

ROOT = Path(__file__).parents[2]
OP_HEADERS = (
    "arrange",
    "augment",
    "graph",
    "linear_algebra",
    "losses",
    "nn",
    "ops",
    "random",
    "vision",
)
CODES = {torch.float32: 0, torch.float64: 1, torch.int64: 3, torch.bool: 5}  # of neap_dtype
DTYPES = {"f32": torch.float32, "f64": torch.float64}
# A turn outlasts the spinning of the other library's idle threads.
SAMPLE_SECONDS, TURN_SECONDS = 0.001, 0.012

Timer = Callable[[int], float]  # from repeats to the seconds of one


def public_ops() -> set[str]:
    def declared(header: str) -> list[str]:
        text = (ROOT / f"include/neap/{header}.h").read_text()
        return re.findall(r"NEAP_API neap_(?:tensor|status)\s+neap_(\w+?)(?:_with)?\(", text)

    cells = {name for name in declared("recurrent") if name.startswith("apply_")}
    return cells.union(*map(declared, OP_HEADERS))


@dataclass(frozen=True)
class Row:
    name: str
    dtype: str
    draw: Draw
    call: str
    theirs: Function

    def describe(self) -> str:
        operands = self.draw.operands
        text = re.sub(
            r"rig->operands\[(\d)]", lambda at: operands[int(at[1])].describe(), self.call
        )
        text = text.replace("rig->operands", " ".join(each.describe() for each in operands))
        return re.sub("neap_|NEAP_|rig->", "", text)


def draw_row(name: str, dtype: str, size: str, seed: int) -> Row:
    draw = Draw(f"{seed} {name} {dtype} {size}", size, DTYPES[dtype])
    text, theirs = CASES[name](draw, name)
    return Row(
        name, dtype, draw, text if text.startswith("neap_") else f"neap_{name}({text})", theirs
    )


def compile_calls(rows: list[Row], folder: Path) -> c.CDLL:
    source, library = folder / "calls.c", folder / "calls.so"
    lines = ['#include "op_rig.h"']
    for index, row in enumerate(rows):
        lines.append(f"neap_tensor call_{index}(struct rig *rig) {{ return {row.call}; }}")
    source.write_text("\n".join(lines))
    includes = [f"-I{ROOT / each}" for each in ("include", "bench/programs")]
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", *includes, "-o", library, source], check=True)
    return c.CDLL(str(library))


def address(x: Tensor) -> c.c_void_p:
    return c.c_void_p(x.data_ptr())


def load_operands(rig: c.CDLL, draw: Draw) -> list[Tensor]:
    """Gives both libraries the same elements, in the same layouts."""
    rig.rig_clear()
    tensors = []
    for operand in draw.operands:
        stored = operand.stored()
        dims = (c.c_int64 * stored.ndim)(*stored.shape)
        layout = operand.layout
        traits = c.c_bool(layout.is_transposed), layout.step, c.c_bool(operand.has_gradient)
        rig.rig_add(CODES[stored.dtype], stored.ndim, dims, address(stored), *traits)
        tensors.append(operand.view_of(stored))
    if draw.matrix:
        size, rows, columns = draw.matrix
        rig.rig_add_matrix(c.c_int64(size), address(rows), address(columns), c.c_int64(len(rows)))
    return tensors


def check_result(rig: c.CDLL, call: object, row: Row, theirs: Tensor) -> None:
    """So that both are known to do the same work."""
    ours = torch.empty(theirs.shape, dtype=torch.float64)
    if message := rig.rig_result(call, address(ours), c.c_int64(ours.numel())):
        sys.exit(f"{row.describe()}: {message.decode()}")
    error = (ours - theirs.double()).abs().max() / theirs.double().abs().max().clamp(min=1)
    if "rig->key" not in row.call and not error <= (1e-3 if row.dtype == "f32" else 1e-6):
        sys.exit(f"{row.describe()} in {row.dtype} is {error:.2g} from PyTorch's result")


def python_timer(function: Callable[..., object], *arguments: object) -> Timer:
    def timer(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            function(*arguments)
        return (time.perf_counter() - start) / repeats

    return timer


def take_turn(timer: Timer) -> float:
    end, best = time.perf_counter() + TURN_SECONDS, timer(1)
    while True:
        best = min(best, timer(1 + int(SAMPLE_SECONDS / best)))
        if time.perf_counter() > end:
            return best


def race(ours: Timer, theirs: Timer, rounds: int) -> tuple[float, float]:
    """The best time of each. Where neap loses both get more rounds, to rule out noise."""
    our_best = their_best = float("inf")
    for index in range(4 * rounds):
        if index >= rounds and our_best <= their_best:
            break
        our_best, their_best = min(our_best, take_turn(ours)), min(their_best, take_turn(theirs))
    return our_best, their_best


def time_row(rig: c.CDLL, call: object, row: Row, rounds: int) -> None:
    def report(backward: bool, theirs: Timer) -> None:
        def ours(repeats: int) -> float:
            seconds: float = rig.rig_time(call, c.c_int64(repeats), c.c_bool(backward))
            return seconds if seconds > 0 else sys.exit(f"{row.describe()} failed")

        line = {"call": row.describe(), "dtype": row.dtype, "size": row.draw.size}
        times = dict(zip(("ours", "theirs"), race(ours, theirs, rounds), strict=True))
        print(json.dumps({**line, "backward": backward, **times}), flush=True)

    tensors = load_operands(rig, row.draw)
    result = row.theirs(*tensors)
    check_result(rig, call, row, result)
    report(False, python_timer(row.theirs, *tensors))
    pairs = zip(tensors, row.draw.operands, strict=True)
    inputs = [tensor.requires_grad_() for tensor, operand in pairs if operand.has_gradient]
    if inputs and result.is_floating_point():
        ones = torch.ones(result.shape, dtype=result.dtype)
        report(True, python_timer(lambda: torch.autograd.grad(row.theirs(*tensors), inputs, ones)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in ("rig", str), ("scratch", Path), ("device", str), ("threads", int):
        parser.add_argument(name, type=kind)
    parser.add_argument("seed", type=int)
    parser.add_argument("rounds", type=int)
    parser.add_argument("ops", nargs="*")
    arguments = parser.parse_args()
    if missing := (public_ops() | set(arguments.ops)) - CASES.keys():
        sys.exit(f"there is no case for {', '.join(sorted(missing))}")
    warnings.simplefilter("ignore")  # PyTorch's sparse tensors are in beta
    torch.manual_seed(arguments.seed)
    rig = c.CDLL(arguments.rig, c.RTLD_GLOBAL)
    rig.rig_open.restype = rig.rig_result.restype = c.c_char_p
    rig.rig_time.restype = c.c_double
    if message := rig.rig_open(arguments.device.encode(), arguments.threads):
        sys.exit(message.decode())
    kinds = itertools.product(arguments.ops or CASES, DTYPES, SIZES)
    rows = [draw_row(*kind, arguments.seed) for kind in kinds]
    calls = compile_calls(rows, arguments.scratch)
    for index, row in enumerate(rows):
        time_row(rig, calls[f"call_{index}"], row, arguments.rounds)


if __name__ == "__main__":
    main()
