"""One seeded trial of an op: the same random inputs, laid out the same way, in both libraries."""

import ctypes as c
from dataclasses import dataclass

import torch
from library import Handle, shape, widened

LAYOUTS = ("contiguous", "transposed", "stepped", "broadcast")


@dataclass
class Operand:
    """A view in each library, and the leaf that it is a view of."""

    ours: Handle
    theirs: torch.Tensor
    our_leaf: Handle
    their_leaf: torch.Tensor


def to_c(argument):
    if isinstance(argument, Operand):
        return argument.ours
    if isinstance(argument, list):
        return (Handle * len(argument))(*map(to_c, argument))
    kinds = {int: c.c_int64, float: c.c_double, tuple: shape}
    return kinds.get(type(argument), lambda same: same)(argument)


class Trial:
    """Of every five trials the first has an empty axis, and the second only axes of size 1."""

    def __init__(self, neap, dtype, number, generator):
        self.neap, self.dtype, self.number, self.generator = neap, dtype, number, generator
        self.operands = []

    def pick(self, *choices):
        return self.generator.choice(choices)

    def between(self, low, high):
        return self.generator.randint(low, high)

    def filled_dims(self, rank):
        return tuple(1 if self.number % 5 == 1 else self.pick(1, 2, 3, 5, 17) for _ in range(rank))

    def dims(self, lowest_rank=0, highest_rank=3):
        dims = list(self.filled_dims(self.between(lowest_rank, highest_rank)))
        if dims and self.number % 5 == 0:
            dims[self.generator.randrange(len(dims))] = 0
        return tuple(dims)

    def stretching_to(self, dims):
        return tuple(self.pick(1, dim, dim) for dim in dims[self.between(0, len(dims)) // 2 :])

    def axis(self, dims):
        return self.between(-len(dims), len(dims) - 1)

    def call(self, name, *arguments):
        return self.neap.call(name, c.c_int, *map(to_c, arguments))

    def op(self, name, *arguments):
        return self.neap.op(name, *map(to_c, arguments))

    def operand(self, dims, draw, has_gradient):
        layout = LAYOUTS[(self.number + len(self.operands)) % len(LAYOUTS)] if dims else LAYOUTS[0]
        stored = {
            "transposed": (*dims[-1:], *dims[1:-1], *dims[:1])[: len(dims)],
            "stepped": (*dims[:-1], 2 * sum(dims[-1:])),
            "broadcast": (1, *dims[1:]),
        }.get(layout, dims)
        values = draw(stored)
        our_leaf, their_leaf = self.neap.put(values), widened(values)
        our_leaf = self.op("variable", our_leaf) if has_gradient else our_leaf
        ours, theirs = our_leaf, their_leaf.requires_grad_(has_gradient)
        if layout == "transposed":
            ours, theirs = self.op("transpose", ours, 0, -1), theirs.transpose(0, -1)
        elif layout == "stepped":
            ours, theirs = self.op("slice_step", ours, -1, 0, stored[-1], 2), theirs[..., ::2]
        elif layout == "broadcast":
            ours, theirs = self.op("broadcast", ours, dims), theirs.expand(dims)
        self.operands.append(Operand(ours, theirs, our_leaf, their_leaf))
        return self.operands[-1]

    def floats(self, dims, bend=lambda x: x, has_gradient=True):
        return self.operand(dims, lambda size: bend(torch.randn(size)).to(self.dtype), has_gradient)

    def indices(self, dims, low, end):
        return self.operand(dims, lambda size: torch.randint(low, end, size), False)

    def bools(self, dims):
        return self.operand(dims, lambda size: torch.rand(size) < 0.5, False)

    def expect_equal(self, handle, expected, what):
        sizes = [tuple(operand.theirs.shape) for operand in self.operands]
        label = f"{what} in trial {self.number}, on {sizes}"
        self.neap.expect_close(handle, expected, self.dtype, label, equal_nan=True)

    def compare(self, ours, theirs):
        """The value, and each input's two derivatives under a random weighting of it."""
        self.expect_equal(ours, theirs, "the value")
        if not theirs.requires_grad:
            return
        leaves = [(x.our_leaf, x.their_leaf) for x in self.operands if x.their_leaf.requires_grad]
        self.neap.compare_second(ours, theirs, leaves, self.dtype, f"trial {self.number}")
        self.neap.backward_in_both(ours, theirs)
        for index, operand in enumerate(self.operands):
            leaf = operand.their_leaf
            if leaf.requires_grad:
                expected = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
                self.expect_equal(self.op("grad", operand.our_leaf), expected, f"gradient {index}")
