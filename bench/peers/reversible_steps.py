"""Times PyTorch's steps of a Glow, stored, or of a graph network, reversed by hand.

Prints a line of JSON with the median `step_ms`.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from peers.flow_model import Level, bits_per_dimension

NODES, EDGES, WIDTH, LAYERS = 20_000, 100_000, 32, 200


def make_flow_step(*, channels_last: bool) -> Callable[[], None]:
    flow = Level(depth=8, hidden=64, channels=1, side=28)
    if channels_last:
        for weight in (each for each in flow.parameters() if each.dim() == 4):
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(flow.parameters(), lr=2e-3, fused=True)
    pixels = torch.randint(256, (100, 1, 28, 28)).float()

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(bits_per_dimension(flow, pixels, torch.rand_like(pixels)).mean())
        optimizer.step()

    return step


def make_graph_step() -> Callable[[], None]:
    places, values = torch.randint(NODES, (2, EDGES)), torch.full((EDGES,), 0.01)
    matrix = torch.sparse_coo_tensor(places, values, (NODES, NODES), check_invariants=True)
    edges, transposed = (each.coalesce().to_sparse_csr() for each in (matrix, matrix.t()))
    branches = [
        nn.Sequential(nn.LayerNorm(WIDTH), nn.ReLU(inplace=True), nn.Linear(WIDTH, WIDTH))
        for _ in range(2 * LAYERS)
    ]
    optimizer = torch.optim.AdamW(nn.ModuleList(branches).parameters(), fused=True)
    x = torch.randn(NODES, WIDTH)

    def undo(branch: nn.Module, a: Tensor, b: Tensor, da: Tensor, db: Tensor) -> None:
        source = b.detach().requires_grad_()
        messages = branch(source)
        a.addmm_(edges, messages.detach(), alpha=-1)
        messages.backward(transposed @ da)
        assert source.grad is not None
        db += source.grad

    def step() -> None:
        optimizer.zero_grad()
        streams = [x.clone(), x.clone()]
        with torch.no_grad():
            for i, branch in enumerate(branches):
                streams[i % 2].addmm_(edges, branch(streams[1 - i % 2]))
        gradients = [(streams[0] + streams[1]) / (2 * x.numel()) for _ in streams]
        for i in reversed(range(len(branches))):
            own, other = i % 2, 1 - i % 2
            undo(branches[i], streams[own], streams[other], gradients[own], gradients[other])
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("flow", "flow-channels-last", "graph"))
    parser.add_argument("steps", type=int)
    arguments = parser.parse_args()
    step = (
        make_graph_step()
        if arguments.work == "graph"
        else make_flow_step(channels_last=arguments.work != "flow")
    )
    times = []
    for _ in range(arguments.steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(json.dumps({"step_ms": 1e3 * statistics.median(times[1:])}))


if __name__ == "__main__":
    main()
