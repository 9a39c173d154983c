"""Draws the shapes and layouts at which an op is timed."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Dims = tuple[int, ...]
Maker = Callable[[Dims], Tensor]

# The base-2 logarithms of the least and the most elements.
SIZES = {"small": (6, 11), "odd": (14, 20), "large": (20, 22)}


@dataclass(frozen=True)
class Layout:
    is_transposed: bool = False
    step: int = 1  # along the last axis

    def __str__(self) -> str:
        return " transposed" * self.is_transposed + f" by {self.step}" * (self.step > 1)


@dataclass(frozen=True)
class Operand:
    """It has no elements until its row runs. As text it is its name in C."""

    index: int
    dims: Dims
    layout: Layout
    make: Maker
    has_gradient: bool

    def __str__(self) -> str:
        return f"rig->operands[{self.index}]"

    def describe(self) -> str:
        return f"{list(self.dims)}{self.layout}"

    def stored(self) -> Tensor:
        dims = self.dims
        if self.layout.is_transposed:
            dims = (*dims[:-2], dims[-1], dims[-2])
        elif self.layout.step > 1:
            dims = (*dims[:-1], self.layout.step * dims[-1])
        return self.make(dims)

    def view_of(self, stored: Tensor) -> Tensor:
        if self.layout.is_transposed:
            stored = stored.mT
        elif self.layout.step > 1:
            stored = stored[..., :: self.layout.step]
        return stored.detach()


class Draw(random.Random):
    """Collects a row's operands, in the order in which PyTorch's function takes them."""

    def __init__(self, seed: str, size: str, dtype: torch.dtype) -> None:
        super().__init__(seed)
        self.size, self.dtype = size, dtype
        self.operands: list[Operand] = []
        self.matrix: tuple[int, Tensor, Tensor] | None = None

    @property
    def c_dtype(self) -> str:
        return "NEAP_F32" if self.dtype == torch.float32 else "NEAP_F64"

    def by_size(self, small: Dims, odd: Dims, large: Dims) -> int:
        return self.choice({"small": small, "odd": odd, "large": large}[self.size])

    def dims(self, *ranks: int, share: float = 1) -> Dims:
        """Odd shapes often have a short axis, and large ones have round axes."""
        rank = self.choice(ranks or (1, 2, 2, 3, 3, 4))
        bits = self.uniform(*SIZES[self.size]) + math.log2(share)
        short = [self.choice((2, 3, 3, 5, 7))] * (self.size == "odd" and rank > 1)
        short = short if self.random() < 0.6 else []
        weights = [self.uniform(1, 2) for _ in range(rank - len(short))]
        bits -= math.log2(math.prod(short))
        dims = [max(2, round(2 ** (bits * weight / sum(weights)))) for weight in weights]
        if self.size == "odd":
            dims = [dim | 1 for dim in dims]
        elif self.size == "large":
            dims = [-(-dim // 8) * 8 for dim in dims]
        return tuple(self.sample(dims + short, rank))

    def image(self) -> Dims:
        side = self.by_size((6, 8, 10), (13, 27, 35), (32, 48, 64))
        channels = self.by_size((2, 3, 4), (3, 5, 19, 37), (32, 48, 64))
        return self.by_size((2, 4), (3, 7, 13), (16, 24)), channels, side, side

    def stretching_to(self, dims: Dims) -> Dims:
        """Half of the time it has to be broadcast."""
        return dims if self.random() < 0.5 else tuple(self.choice((1, dim)) for dim in dims)

    def axis(self, x: Operand) -> int:
        return self.randrange(len(x.dims))

    def operand(self, dims: Dims, make: Maker, has_gradient: bool, is_plain: bool) -> Operand:
        layouts = Layout(), Layout(is_transposed=True), Layout(step=self.choice((2, 2, 3, 4, 5)))
        layout = Layout() if is_plain else self.choices(layouts, (4, len(dims) > 1, 1))[0]
        self.operands.append(Operand(len(self.operands), dims, layout, make, has_gradient))
        return self.operands[-1]

    def floats(
        self, dims: Dims, bend: Callable[[Tensor], Tensor] = lambda x: x, has_gradient: bool = True
    ) -> Operand:
        def make(stored: Dims) -> Tensor:
            return bend(torch.randn(stored).to(self.dtype))

        return self.operand(dims, make, has_gradient, False)

    def weight(self, *dims: int) -> Operand:
        scale = math.prod(dims[1:]) ** -0.5
        return self.operand(dims, lambda _: scale * torch.randn(dims).to(self.dtype), True, True)

    def indices(self, dims: Dims, end: int) -> Operand:
        return self.operand(dims, lambda stored: torch.randint(end, stored), False, True)

    def bools(self, dims: Dims) -> Operand:
        return self.operand(dims, lambda stored: torch.rand(stored) < 0.5, False, False)
