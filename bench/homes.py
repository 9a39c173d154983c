"""Trains models that are larger than their budgets, and exits with 1 if a target is missed.

  lm     depths 12, 96 and 960 in 64 MiB, beside the same runs held in memory (up to 9 GB)
  chat   SmolLM2-135M on conversations in 256 MiB, beside peft's stored step
  long   SmolLM2-135M at context 8,192, beside peft's checkpointed step
  large  SmolLM2-1.7B at context 2,048 likewise (peft takes 11 GB)
  whole  every weight of that model, which takes 17 GB of disk to train and 10 GB to save
  plans  Llama 3.1's shapes on a GPU that need not be there

The models' files are dropped from the system's cache for as long as neap runs.
"""

import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from chat import RECIPE, Verdicts, step_seconds
from harness.bench import Bench, add_count, make_parser, open_bench
from harness.job import Job
from harness.process import Run, run
from harness.rivals import peer_command
from harness.tables import MIB, mib, print_table, report_targets
from harness.workloads import Lm

HEADER = ["run", "arena MiB", "process MiB", "step, s", "beside it, s", "ratio"]
LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_key_value_heads": 8}
LLAMA |= {"max_position_embeddings": 131072, "torch_dtype": "bfloat16"}
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {"8B": (4096, 14336, 32, 32), "70B": (8192, 28672, 80, 64)}


@dataclass(frozen=True)
class Setting:
    bench: Bench
    small: str
    large: str
    text: Path
    chats: Path
    disk: Path
    steps: int
    rounds: int

    def folder(self, model: str) -> Path:
        fetch = peer_command(self.bench, "torch", "chat_peft", model, self.chats, 0)
        return Path(model if Path(model).is_dir() else run(fetch).summary["folder"])

    def windows(self, folder: Path, context: int, *options: str) -> Job:
        recipe = [each for each in RECIPE if not each.startswith(("--batch", "--lora"))]
        recipe += [f"--init={folder}", f"--context={context}", "--batch=1", "--no-shuffle"]
        recipe += [f"--steps={self.steps}", f"--offload={self.disk}"]
        return Job(self.bench, "lm", self.text, (*recipe, *options))


@contextmanager
def uncached(folder: Path) -> Iterator[None]:
    has_ended = threading.Event()

    def drop_pages() -> None:
        while not has_ended.wait(0.1):
            for path in folder.glob("*.safetensors"):
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    thread = threading.Thread(target=drop_pages)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def train_uncached(job: Job, folder: Path, *options: str) -> Run:
    with uncached(folder):
        return job.train(*options)


def judge(name: str, pairs: list[tuple[Run, Run]], most_mib: int, most_ratio: float) -> Verdicts:
    """Each pair is a run of neap's, and the one that it is timed against."""
    rows, ratios = [], [step_seconds(ours) / step_seconds(other) for ours, other in pairs]
    for (ours, other), ratio in zip(pairs, ratios, strict=True):
        sizes = map(mib, (ours.summary["peak_bytes"], ours.resident_bytes))
        times = (f"{each:.2f}" for each in (step_seconds(ours), step_seconds(other), ratio))
        rows.append([name, *sizes, *times])
    print_table(HEADER, rows)
    process = max(ours.resident_bytes for ours, _ in pairs)
    gap = abs(pairs[0][0].lines[0]["loss"] - pairs[0][1].lines[0]["loss"])
    return {
        f"{name}: the process takes at most {most_mib} MiB": process <= most_mib * MIB,
        f"{name}: a step takes at most {most_ratio} of the other's": median(ratios) <= most_ratio,
        f"{name}: the first losses agree, to {gap:.0e}": gap <= 1e-4,
    }


def measure_lm(setting: Setting) -> Verdicts:
    verdicts: Verdicts = {}
    for depth, steps in ((12, 15), (96, 5), (960, 3)):
        held = setting.bench.train(Lm(depth=depth), f"--steps={steps}", "--update-in-backward")
        offloaded = held.with_options("--budget=64MiB", f"--offload={setting.disk}")
        pairs = [(run(offloaded), run(held)) for _ in range(setting.rounds)]
        verdicts |= judge(f"lm at depth {depth}", pairs, 128, 1.15)
    return verdicts


def measure_chat(setting: Setting) -> Verdicts:
    folder, steps = setting.folder(setting.small), 3
    options = (f"--init={folder}", *RECIPE, "--no-shuffle", "--val-fraction=0", f"--steps={steps}")
    job = Job(setting.bench, "lm", setting.chats, (*options, "--budget=256MiB"))
    peer = peer_command(setting.bench, "torch", "chat_peft", folder, setting.chats, steps)
    pairs = [(train_uncached(job, folder), run(peer)) for _ in range(setting.rounds)]
    return judge("chat", pairs, 320, 0.9)


def beside_peft(
    setting: Setting, model: str, context: int, budget_mib: int
) -> list[tuple[Run, Run]]:
    """neap also evaluates and saves."""
    folder, bench = setting.folder(model), setting.bench
    job = setting.windows(folder, context, "--lora=8", f"--budget={budget_mib}MiB")
    ending = f"--val-fraction={context / 2**18}", "--overwrite", f"--save={setting.disk / 'tuned'}"
    peer = peer_command(bench, "torch", "long_peft", folder, setting.text, context, setting.steps)
    return [(train_uncached(job, folder, *ending), run(peer)) for _ in range(setting.rounds)]


def measure_long(setting: Setting) -> Verdicts:
    return judge("135M at 8,192", beside_peft(setting, setting.small, 8192, 224), 256, 0.7)


def measure_large(setting: Setting) -> Verdicts:
    return judge("1.7B at 2,048", beside_peft(setting, setting.large, 2048, 480), 512, 0.9)


def measure_whole(setting: Setting) -> Verdicts:
    folder = setting.folder(setting.large)
    job = setting.windows(folder, 2048, "--optimizer-state=int8", "--budget=1240MiB")
    ours = train_uncached(job, folder, "--val-fraction=0.008", f"--save={setting.disk / 'whole'}")
    sizes = map(mib, (ours.summary["peak_bytes"], ours.resident_bytes))
    print_table(HEADER[:4], [["1.7B, every weight", *sizes, f"{step_seconds(ours):.1f}"]])
    return {"every weight: the process takes at most 1,280 MiB": ours.resident_bytes <= 1280 * MIB}


def measure_plans(setting: Setting) -> Verdicts:
    verdicts, rows, bench = {}, [], setting.bench
    for name, context, most_gib in (("8B", 131072, 12), ("70B", 4096, 6), ("70B", 131072, 80)):
        config = LLAMA | dict(zip(SIZES, SHAPES[name], strict=True))
        (bench.scratch / "config.json").write_text(json.dumps(config))
        plan = bench.command(bench.build / "cli/neap", "plan", "lm", "--json", "--device=cuda")
        plan = plan.with_options(f"--init={bench.scratch}", f"--context={context}", "--batch=1")
        plan = plan.with_options("--precision=bf16", "--lora=32", "--chunk-rows=2048")
        start = time.perf_counter()
        found = run(plan.with_options("--update-in-backward", f"--budget={most_gib}GiB")).summary
        sizes = (f"{found[key] / 2**30:.1f}" for key in ("min_budget_bytes", "host_bytes"))
        rows.append([name, f"{context:,}", *sizes, f"{time.perf_counter() - start:.1f}"])
        verdicts[f"{name} at {context:,} tokens fits {most_gib} GiB"] = found["fits"]
    print_table(["shape", "tokens", "least budget, GiB", "host, GiB", "planned in, s"], rows)
    return verdicts


ROWS: dict[str, Callable[[Setting], Verdicts]] = {
    "lm": measure_lm,
    "chat": measure_chat,
    "long": measure_long,
    "large": measure_large,
    "whole": measure_whole,
    "plans": measure_plans,
}


def main() -> int:
    parser = make_parser("homes", __doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--small", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--large", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--text", type=Path, required=True, help="of 270,000 tokens or more")
    parser.add_argument("--chats", type=Path, required=True, help="conversations in JSON Lines")
    add_count(parser, "steps", 2)
    add_count(parser, "rounds", 1)
    given = parser.parse_args()
    verdicts: Verdicts = {}
    # The usual temporary folder may be in memory.
    with open_bench(given) as bench, tempfile.TemporaryDirectory(dir=given.build) as disk:
        models, data = (given.small, given.large), (given.text, given.chats)
        setting = Setting(bench, *models, *data, Path(disk), given.steps, given.rounds)
        for row in given.rows:
            verdicts |= ROWS[row](setting)
    return report_targets(verdicts)


if __name__ == "__main__":
    sys.exit(main())
