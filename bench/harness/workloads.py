"""The workloads' sizes, their arithmetic by formula, and random data of the right shapes.

Only products count as arithmetic. Backward costs two forward passes, and a replay one more.
"""

import random
import struct
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar

BYTE_VALUES = 256


@dataclass(frozen=True)
class Workload(ABC):
    """The fields are options of `neap train`, with its defaults."""

    name: ClassVar[str]

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in asdict(self).items())

    def options(self) -> list[str]:
        return [f"--{name}={value}" for name, value in asdict(self).items()]

    @abstractmethod
    def step_flops(self, replayed: bool) -> int: ...

    @abstractmethod
    def write_data(self, path: Path) -> None:
        """Writes what --data takes, in whole batches."""


@dataclass(frozen=True)
class Lm(Workload):
    name = "lm"

    depth: int = 12
    width: int = 256
    heads: int = 4
    context: int = 256
    batch: int = 8
    vocabulary: int = BYTE_VALUES

    def parameter_count(self) -> int:
        embeddings = (self.vocabulary + self.context) * self.width
        block = 12 * self.width**2 + 13 * self.width
        head = 2 * self.width + (self.width + 1) * self.vocabulary
        return embeddings + self.depth * block + head

    def state_bytes(self) -> int:
        """The weights, their gradients and AdamW's two moments, in f32."""
        return 4 * 4 * self.parameter_count()

    def step_flops(self, replayed: bool) -> int:
        """With only the half of attention that a causal mask leaves."""
        block = 24 * self.width**2 + 2 * self.context * self.width
        head = 2 * self.width * self.vocabulary
        return self.batch * self.context * ((3 + replayed) * self.depth * block + 3 * head)

    def write_data(self, path: Path) -> None:
        generator, count = random.Random(0), 1 << 20
        if self.vocabulary == BYTE_VALUES:
            path.write_bytes(generator.randbytes(count))
            return
        header = (
            f"{{'descr': '<i4', 'fortran_order': False, 'shape': ({count},)}}".ljust(117) + "\n"
        )
        ids = struct.pack(f"<{count}i", *generator.choices(range(self.vocabulary), k=count))
        path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + ids)


@dataclass(frozen=True)
class Side:
    steps: int
    symbols: int

    def sentences(self, count: int, length: int, reserved: int) -> list[str]:
        """Together they use every symbol but the `reserved` ones, which the command adds."""
        alphabet = [chr(ord("!") + i) for i in range(self.symbols - reserved)]
        text = "".join(alphabet + random.Random(0).choices(alphabet, k=count * length))
        return [text[i * length : (i + 1) * length] for i in range(count)]


# The shapes that the first 10,000 English-French pairs of Tatoeba give.
SOURCE, TARGET = Side(steps=16, symbols=71), Side(steps=59, symbols=90)


@dataclass(frozen=True)
class Seq2seq(Workload):
    name = "seq2seq"

    hidden: int = 256
    batch: int = 64

    def looked_up_flops(self, replayed: bool) -> int:
        """The products with one-hot inputs, which get no gradient. neap looks them up."""
        symbols = SOURCE.steps * SOURCE.symbols + TARGET.steps * TARGET.symbols
        return self.batch * (2 + replayed) * 8 * self.hidden * symbols

    def step_flops(self, replayed: bool) -> int:
        states = (3 + replayed) * 8 * self.hidden**2 * (SOURCE.steps + TARGET.steps)
        head = 3 * 2 * self.hidden * TARGET.steps * TARGET.symbols
        return self.batch * (states + head) + self.looked_up_flops(replayed)

    def write_data(self, path: Path) -> None:
        sources = SOURCE.sentences(10 * self.batch, SOURCE.steps, reserved=1)
        targets = TARGET.sentences(10 * self.batch, TARGET.steps - 2, reserved=3)
        path.write_text("".join(f"{a}\t{b}\n" for a, b in zip(sources, targets, strict=True)))


def write_reversals(path: Path, count: int, length: int, alphabet: str) -> None:
    """Pairs of a random word and its reversal."""
    generator = random.Random(0)
    words = ["".join(generator.choices(alphabet, k=length)) for _ in range(count)]
    path.write_text("".join(f"{word}\t{word[::-1]}\n" for word in words))


IMAGE_SIDE, CLASSES = 28, 10
STAGE_CHANNELS = (32, 64, 128)


def write_images(folder: Path, count: int) -> None:
    folder.mkdir()
    generator = random.Random(0)
    for split in ("train", "t10k"):
        header = struct.pack(">4I", 0x803, count, IMAGE_SIDE, IMAGE_SIDE)
        pixels = generator.randbytes(count * IMAGE_SIDE**2)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(header + pixels)
        header = struct.pack(">2I", 0x801, count)
        labels = bytes(generator.choices(range(CLASSES), k=count))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(header + labels)


@dataclass(frozen=True)
class Images(Workload):
    name = "images"

    depth: int = 3
    batch: int = 100

    def step_flops(self, replayed: bool) -> int:
        """Each stage has half the side and twice the channels, and so the same arithmetic."""
        pixels, channels, stages = IMAGE_SIDE**2, STAGE_CHANNELS[0], len(STAGE_CHANNELS)
        first = 2 * 2 * 9 * pixels * channels
        couplings = (3 + replayed) * stages * self.depth * 4 * 2 * 9 * pixels * (channels // 2) ** 2
        between = 3 * (stages - 1) * pixels * channels**2
        return self.batch * (first + couplings + between + 3 * 2 * STAGE_CHANNELS[-1] * CLASSES)

    def write_data(self, path: Path) -> None:
        write_images(path, 10 * self.batch)
