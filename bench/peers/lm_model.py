"""The `lm` workload as a PyTorch module, whose weights have the names and layouts of neap's."""

from collections.abc import Sequence
from typing import Any

import torch
from harness.workloads import BYTE_VALUES
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

MODES = ("stored", "checkpointed", "reversible")


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, steps, width = x.shape
        qkv = self.qkv(self.norm(x)).view(batch, steps, 3, self.heads, -1)
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        y: Tensor = self.out(heads.transpose(1, 2).reshape(batch, steps, width))
        return y


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down(functional.gelu(self.up(self.norm(x)), approximate="tanh"))
        return y


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attn = Attention(width, heads)
        self.mlp = Mlp(width)

    def forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        a = a + self.attn(b)
        return a, b + self.mlp(a)


def undo(branch: nn.Module, x: Tensor, y: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    """Returns y - branch(x) and the gradient for x, from one evaluation of the branch."""
    leaf = x.detach().requires_grad_()
    with torch.enable_grad():
        value = branch(leaf)
        value.backward(dy)
    assert leaf.grad is not None
    return y - value.detach(), leaf.grad


class Reversed(torch.autograd.Function):
    """Keeps only the last streams, and rebuilds the others in floating point, so inexactly."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, blocks: Sequence[Block]) -> tuple[Tensor, Tensor]:
        for block in blocks:
            a, b = block(a, b)
        ctx.state = a.detach(), b.detach(), blocks
        return a, b

    @staticmethod
    def backward(ctx: Any, da: Tensor, db: Tensor) -> tuple[Tensor, Tensor, None]:
        a, b, blocks = ctx.state
        del ctx.state
        for block in reversed(blocks):
            b, extra = undo(block.mlp, a, b, db)
            da = da + extra
            a, extra = undo(block.attn, b, a, da)
            db = db + extra
        return da, db, None


class Criterion(nn.Module):
    """A module, so that it can be compiled like a block."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Model(nn.Module):
    def __init__(
        self,
        depth: int,
        width: int,
        heads: int,
        context: int,
        mode: str = "stored",
        vocabulary: int = BYTE_VALUES,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)
        self.criterion = Criterion()
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        """Returns the logits of each next byte."""
        a = b = self.tokens(inputs) + self.positions.weight[: inputs.shape[1]]
        if self.mode == "reversible":
            a, b = Reversed.apply(a, b, list(self.blocks))
        elif self.mode == "checkpointed":
            for block in self.blocks:
                a, b = checkpoint(block, a, b, use_reentrant=False)
        else:
            for block in self.blocks:
                a, b = block(a, b)
        logits: Tensor = self.head(self.norm((a + b) / 2))
        return logits

    def loss(self, windows: Tensor) -> Tensor:
        """Each window is one byte longer than the context, to give its last position a target."""
        loss: Tensor = self.criterion(self(windows[:, :-1]), windows[:, 1:])
        return loss
