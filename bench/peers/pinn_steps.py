"""Times PyTorch's steps of examples/physics_informed.c, and prints their mean as JSON."""

import argparse
import json
import math
import time

import torch
from torch import Tensor, nn

WIDTH, POINTS, WARM_STEPS = 32, 256, 20


def slopes_of(y: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)[0]


def loss_of(net: nn.Module) -> Tensor:
    points = torch.rand(POINTS, 2, requires_grad=True)
    bump, wave = points - points.square(), torch.sin(math.pi * points.detach())
    slopes = slopes_of(16 * bump[:, :1] * bump[:, 1:] * net(2 * points - 1), points)
    residual = 2 * math.pi**2 * wave[:, 0] * wave[:, 1]
    for axis in range(2):
        residual = residual + slopes_of(slopes[:, axis], points)[:, axis]
    return residual.square().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int)
    parser.add_argument("threads", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    hidden = (nn.Sequential(nn.Linear(width, WIDTH), nn.Tanh()) for width in (2, WIDTH, WIDTH))
    net = nn.Sequential(*hidden, nn.Linear(WIDTH, 1))
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-2, fused=True)
    weights = list(net.parameters())
    start = 0.0
    for step in range(-WARM_STEPS, arguments.steps):
        start = time.perf_counter() if step == 0 else start
        optimizer.zero_grad()
        torch.autograd.backward(loss_of(net), inputs=weights)
        optimizer.step()
    print(json.dumps({"step_ms": 1e3 * (time.perf_counter() - start) / arguments.steps}))


if __name__ == "__main__":
    main()
