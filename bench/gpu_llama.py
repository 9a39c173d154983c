"""Times and profiles a Llama of 1B with random weights beside PyTorch, for scripts/gpu-check.

It trains every weight, then LoRA, and then LoRA in the least budget, all in bf16. Exits with 1 if
a program fails, or if a recomputed step is slower than compiled PyTorch's checkpointed one.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from gpu import Comparison, parse_arguments
from harness.bench import ENDLESS, open_bench
from harness.job import Job
from harness.process import run
from harness.rivals import peer_command
from harness.timing import Contender
from harness.workloads import Lm

LLAMA = Lm(depth=16, width=2048, heads=32, context=2048, batch=8, vocabulary=128256)
TINY = Lm(depth=1, width=32, heads=4, context=16, batch=2, vocabulary=304)
BYTES_PER_SEQUENCE = 8 << 30  # enough for PyTorch to store a step
RANK = 16


def write_model(comparison: Comparison, folder: Path) -> None:
    lm = comparison.lm
    config = {
        "model_type": "llama",
        "vocab_size": lm.vocabulary,
        "hidden_size": lm.width,
        "intermediate_size": 4 * lm.width,
        "num_hidden_layers": lm.depth,
        "num_attention_heads": lm.heads,
        "num_key_value_heads": lm.heads // 4,
        "max_position_embeddings": lm.context,
        "tie_word_embeddings": True,
    }
    tokenizer = {"type": "BPE", "vocab": {"?": 0}, "merges": [], "unk_token": "?"}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": tokenizer | {"byte_fallback": True}})
    )
    run(peer_command(comparison.bench, "torch", "llama_transformers", folder, "--draw"))


def compare(comparison: Comparison, folder: Path, name: str, *options: str) -> None:
    bench, lm = comparison.bench, comparison.lm
    sizes = f"--batch={lm.batch}", f"--context={lm.context}", *options
    own = f"--init={folder}", "--precision=bf16", "--val-fraction=0"
    job = Job(bench, "lm", bench.data(lm), (*own, *sizes))
    peer = peer_command(bench, "torch", "llama_transformers", folder, *sizes)

    def time_neap(way: str, option: str) -> float | None:
        command = job.command("train", f"--steps={ENDLESS}", option)
        flops = job.plan(option)["flops"]
        return comparison.time_and_profile(Contender(f"neap, {name}, {way}", command, flops))

    ours = time_neap("recomputed", "--memory=recompute")
    if options:
        time_neap("offloaded", f"--budget={job.least_budget() * 3 // 2}")
    theirs = comparison.time(
        Contender(f"PyTorch, {name}, checkpointed", peer.with_options("--checkpointed"))
    )
    comparison.report(f"{name}: recomputed", "checkpointed", ours, theirs, 1)
    stored = comparison.time(Contender(f"PyTorch, {name}, stored", peer))
    comparison.report(f"{name}: recomputed", "stored", ours, stored, 1.3)


def main() -> int:
    arguments = parse_arguments("gpu_llama", __doc__)
    with open_bench(arguments) as bench:
        room = bench.describe_device()["memory_bytes"] // BYTES_PER_SEQUENCE - 1
        lm = TINY if arguments.emulate else replace(LLAMA, batch=max(1, min(LLAMA.batch, room)))
        print(lm)
        comparison = Comparison(bench, lm, arguments.profiles, arguments.emulate)
        folder = bench.scratch / "llama"
        write_model(comparison, folder)
        compare(comparison, folder, "every weight")
        compare(comparison, folder, "LoRA", f"--lora={RANK}")
    return max(comparison.verdicts, default=0)


if __name__ == "__main__":
    sys.exit(main())
