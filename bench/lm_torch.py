"""Runs training steps of `lm` in PyTorch, and prints a line of JSON for each, as neap does."""

import argparse
import ctypes
import json
import time
from pathlib import Path

import torch
from lm_model import MODES, Model
from lm_size import VOCABULARY

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, required=True)
    for name in ("depth", "width", "heads", "context", "batch", "steps", "threads"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--tf32", action="store_true", help="on a GPU, for matrix products")
    parser.add_argument(
        "--measure-memory",
        action="store_true",
        help="return freed pages at once, so that the resident size shows what is live; "
        "times from such a run mean nothing",
    )
    return parser.parse_args()


def tune_malloc(measure_memory: bool) -> None:
    libc = ctypes.CDLL(None)
    if measure_memory:
        libc.mallopt(M_MMAP_THRESHOLD, 64 << 10)
    else:  # PyTorch is fastest when it keeps freed pages
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def status_bytes(field: str) -> int:
    rows = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(row.split()[1]) for row in rows if row.startswith(field))


def main() -> None:
    args = parse_arguments()
    tune_malloc(args.measure_memory)
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = args.tf32
    with torch.device(args.device):
        model = Model(args.depth, args.width, args.heads, args.context, args.mode)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    windows = torch.randint(VOCABULARY, (args.batch, args.context + 1))

    for step in range(1, args.steps + 1):
        start = time.perf_counter()
        torch.autograd.backward(model.loss(windows.to(args.device)))
        optimizer.step()
        # Gradients that stay allocated stay out of the working memory, as they do in neap's.
        optimizer.zero_grad(set_to_none=not args.measure_memory)
        if args.device == "cuda":
            torch.cuda.synchronize()
        print(json.dumps({"step": step, "ms": 1e3 * (time.perf_counter() - start)}))

    summary: dict[str, object] = {"done": True, "version": torch.__version__}
    if args.measure_memory:
        summary["working_bytes"] = status_bytes("VmHWM") - status_bytes("VmRSS")
    if args.device == "cuda":
        summary["peak_bytes"] = torch.cuda.max_memory_reserved()
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
