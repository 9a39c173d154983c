"""Trains `lm` as one jitted JAX step, on random batches, until it is stopped."""

import argparse
import os
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness.workloads import Lm

from peers.steps import parse_sizes, step_for_ever

Tree = Any  # an array, or containers of them
LR, BETA1, BETA2, EPS, WEIGHT_DECAY = 1e-3, 0.9, 0.999, 1e-8, 0.01


def initial_weights(size: Lm, generator: np.random.Generator) -> Tree:
    width = size.width

    def normal(*shape: int) -> Tree:
        return jnp.asarray(generator.normal(0, 0.02, shape).astype(np.float32))

    def linear(inputs: int, outputs: int) -> Tree:
        return normal(inputs, outputs), jnp.zeros(outputs)

    def norm() -> Tree:
        return jnp.ones(width), jnp.zeros(width)

    blocks = [
        (
            (norm(), linear(width, 3 * width), linear(width, width)),
            (norm(), linear(width, 4 * width), linear(4 * width, width)),
        )
        for _ in range(size.depth)
    ]
    embeddings = normal(size.vocabulary, width), normal(size.context, width)
    return embeddings, blocks, (norm(), linear(width, size.vocabulary))


def apply_linear(weights: Tree, x: Tree) -> Tree:
    return x @ weights[0] + weights[1]


def norm_then_linear(weights: Tree, x: Tree) -> Tree:
    (scale, shift), linear = weights[:2]
    centred = x - x.mean(-1, keepdims=True)
    normal = centred * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return apply_linear(linear, normal * scale + shift)


def loss(size: Lm, weights: Tree, windows: Tree) -> Tree:
    (tokens, positions), blocks, head = weights
    a = b = (tokens[windows[:, :-1]] + positions).reshape(-1, size.width)
    for attention, mlp in blocks:
        qkv = norm_then_linear(attention, b).reshape(size.batch, size.context, 3, size.heads, -1)
        heads = jax.nn.dot_product_attention(*jnp.unstack(qkv, axis=2), is_causal=True)
        a = a + apply_linear(attention[2], heads.reshape(a.shape))
        b = b + apply_linear(mlp[2], jax.nn.gelu(norm_then_linear(mlp, a)))
    scores = jax.nn.log_softmax(norm_then_linear(head, (a + b) / 2))
    return -jnp.take_along_axis(scores, windows[:, 1:].reshape(-1, 1), 1).mean()


def adamw_step(size: Lm, state: Tree, windows: Tree) -> Tree:
    weights, first, second, count = state
    gradients = jax.grad(partial(loss, size))(weights, windows)
    count += 1
    first = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, first, gradients)
    second = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, second, gradients)

    def update(weight: Tree, m: Tree, v: Tree) -> Tree:
        direction = m / (1 - BETA1**count) / (jnp.sqrt(v / (1 - BETA2**count)) + EPS)
        return weight - LR * (direction + WEIGHT_DECAY * weight)

    return jax.tree.map(update, weights, first, second), first, second, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--threads", type=int, required=True)
    arguments, sizes = parser.parse_known_args()
    size, generator = parse_sizes(Lm, sizes), np.random.default_rng(0)
    # XLA starts a thread for each core that it may run on.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])

    def draw() -> Tree:
        return jnp.asarray(generator.integers(size.vocabulary, size=(size.batch, size.context + 1)))

    weights = initial_weights(size, generator)
    state = weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(0)
    compiled = jax.jit(partial(adamw_step, size), donate_argnums=0).lower(state, draw()).compile()

    def step(windows: Tree) -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, windows))

    step(draw())  # JAX needs two to warm up
    step_for_ever(draw, step, {"working_bytes": compiled.memory_analysis().temp_size_in_bytes})


if __name__ == "__main__":
    main()
