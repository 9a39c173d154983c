"""Times what users wait for besides a step, at a usual size and at ten times that.

Each is a whole command, from its start to its exit, with its files in the system's cache. Exits
with 1 if one grows much faster than its size.
"""

import struct
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from random import Random

from harness.bench import Bench, add_count, make_parser, open_bench
from harness.process import Command, run
from harness.rivals import peer_command
from harness.tables import print_table, report_targets
from harness.workloads import IMAGE_SIDE, Images, Lm, Seq2seq, Workload, write_images

SCALE, MOST_GROWTH = 10, 12
Waits = Iterator[tuple[str, Command]]


def write_pictures(folder: Path, count: int) -> None:
    """Grey noise, as PNG."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    folder.mkdir()
    header = chunk(b"IHDR", struct.pack(">2I5B", IMAGE_SIDE, IMAGE_SIDE, 8, 0, 0, 0, 0))
    for index in range(count):
        lines = b"".join(b"\0" + Random(index).randbytes(IMAGE_SIDE) for _ in range(IMAGE_SIDE))
        body = header + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
        (folder / f"{index}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)


def with_model(bench: Bench, verb: str, model: object, *options: object) -> Command:
    return bench.command(bench.build / "cli/neap", verb, "--json", f"--model={model}", *options)


def saving(bench: Bench, workload: Workload, path: Path) -> Command:
    return bench.train(workload, "--steps=1", "--batch=1", f"--save={path}", "--overwrite")


def own_waits(bench: Bench, scale: int) -> Waits:
    """Each may read what an earlier one has saved."""
    folder, deep = bench.scratch / f"at-{scale}", Lm(depth=scale * Lm.depth)
    folder.mkdir()
    for workload in deep, Images(depth=scale * Images.depth), Seq2seq(batch=scale * Seq2seq.batch):
        plan = bench.neap("plan", workload.name, bench.data(workload), *workload.options())
        yield f"plan {workload.name}", plan.with_options("--val-fraction=0")
    yield "start, step and save an lm", saving(bench, deep, folder / "deep")
    yield "load it", with_model(bench, "sample", folder / "deep", "--length=1")
    for workload in Lm(), Images(), Seq2seq():
        run(saving(bench, workload, folder / workload.name))
    lm, images, seq2seq = (folder / name for name in ("lm", "images", "seq2seq"))
    options = f"--length={1000 * scale}", f"--slide={Lm.context // 2}"
    yield "sample 1,000 bytes, sliding by half", with_model(bench, "sample", lm, *options)
    (text := folder / "text").write_bytes(Random(0).randbytes(10_000 * scale))
    yield "evaluate on 10 kB", with_model(bench, "evaluate", lm, f"--data={text}")
    write_images(idx := folder / "idx", 1000 * scale)
    yield "evaluate on 1,000 images", with_model(bench, "evaluate", images, f"--data={idx}")
    write_pictures(folder / "png", 1000 * scale)
    yield "predict 1,000 PNG files", with_model(bench, "predict", images, folder / "png")
    yield "translate 100 texts", with_model(bench, "translate", seq2seq, *["ABC"] * 100 * scale)


def pretrained_waits(bench: Bench, scale: int, model: str, chats: Path) -> Waits:
    data = bench.scratch / f"chats-{scale}.jsonl"
    data.write_text(chats.read_text() * scale)
    yield "tokenize the conversations", with_model(bench, "tokenize", model, f"--data={data}")
    yield "plan to tune on them", bench.neap("plan", "lm", data, f"--init={model}", "--lora=8")
    options = "--prompt=1, 2, 3, 4,", f"--length={100 * scale}", "--temperature=0"
    yield "load, and generate 100 tokens", with_model(bench, "sample", model, *options)


def seconds(command: Command) -> float:
    """Its warnings are dropped: an untrained translator never ends a translation."""
    start = time.monotonic()
    result = subprocess.run(command.arguments, capture_output=True, check=False)
    return time.monotonic() - start if result.returncode == 0 else sys.exit(result.stderr.decode())


def main() -> int:
    parser = make_parser("waits", __doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=Path, help="conversations for that model")
    add_count(parser, "rounds", 3)
    arguments = parser.parse_args()
    with open_bench(arguments) as bench:
        waits = [*zip(own_waits(bench, 1), own_waits(bench, SCALE), strict=True)]
        if chats := arguments.chats:
            peer = peer_command(bench, "torch", "chat_peft", arguments.model, chats, 0)
            model = run(peer).summary["folder"]
            sizes = (pretrained_waits(bench, scale, model, chats) for scale in (1, SCALE))
            waits += [(usual, large) for usual, large in zip(*sizes, strict=True)]
        else:
            print("skipped: the pretrained model, which needs --chats")
        times = {
            name: [min(seconds(each) for _ in range(arguments.rounds)) for each in (usual, large)]
            for (name, usual), (_, large) in waits
        }
    rows = [[name, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}"] for name, (a, b) in times.items()]
    print_table(["work", "seconds", f"at {SCALE} times", "growth"], rows)
    worst = max(large / usual for usual, large in times.values())
    return report_targets(
        {f"the most growth is {worst:.1f}, at most {MOST_GROWTH}": worst <= MOST_GROWTH}
    )


if __name__ == "__main__":
    sys.exit(main())
