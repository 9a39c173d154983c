"""neap's Glow as a PyTorch module, whose weights have the names and layouts of neap's."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

MARGIN = 1e-4
BYTE_WIDTH = (1 - 2 * MARGIN) / 256
CLAMP = 2
MOST_LEVELS = 3


class Actnorm(nn.Module):
    mean: Tensor
    log_deviation: Tensor
    initialised: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("log_deviation", torch.zeros(channels))
        self.register_buffer("initialised", torch.tensor(data=False))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.training and not self.initialised:
            variance, self.mean = torch.var_mean(x.detach(), (0, 2, 3), correction=0)
            self.log_deviation = variance.log() / 2
            self.initialised.fill_(value=True)
        log_factor = self.log_scale - self.log_deviation
        factor = log_factor.exp()
        shift = self.bias - self.mean * factor
        y = torch.addcmul(shift.view(-1, 1, 1), x, factor.view(-1, 1, 1))
        return y, log_factor.sum() * x[0, 0].numel()


class Mix(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shears = nn.Parameter((torch.rand(channels, channels) - 0.5) / math.sqrt(channels))
        self.log_scale = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        eye = torch.eye(len(self.shears))
        lower, upper = self.shears.tril(-1) + eye, self.shears.triu(1) + eye
        weight = (lower * self.log_scale.exp() @ upper).roll(-(len(eye) // 2), 1)
        return functional.conv2d(x, weight[..., None, None]), self.log_scale.sum() * x[0, 0].numel()


class Coupling(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        last = nn.Conv2d(hidden, channels, 3, padding=1)
        for weight in last.parameters():
            nn.init.zeros_(weight)
        first, middle = nn.Conv2d(channels // 2, hidden, 3, padding=1), nn.Conv2d(hidden, hidden, 1)
        self.f = nn.Sequential(first, nn.ReLU(inplace=True), middle, nn.ReLU(inplace=True), last)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        a, b = x.chunk(2, dim=1)
        s, t = self.f(b).chunk(2, dim=1)
        s = CLAMP * torch.tanh(s / CLAMP)
        return torch.cat([torch.addcmul(t, a, s.exp()), b], dim=1), s.sum((1, 2, 3))


class Level(nn.Module):
    """For pictures whose sides are both `side`."""

    def __init__(self, depth: int, hidden: int, channels: int, side: int, number: int = 1) -> None:
        super().__init__()
        channels *= 4
        self.steps = nn.ModuleList(
            nn.ModuleDict(
                {
                    "norm": Actnorm(channels),
                    "mix": Mix(channels),
                    "coupling": Coupling(channels, hidden),
                }
            )
            for _ in range(depth)
        )
        is_last = number == MOST_LEVELS or side // 2 % 2 == 1
        self.next = None if is_last else Level(depth, hidden, channels // 2, side // 2, number + 1)

    def forward(self, x: Tensor) -> Tensor:
        """Each example's loss in nats, but for a constant."""
        x, nats = functional.pixel_unshuffle(x, 2), x.new_zeros(len(x))
        for layer in (layer for step in self.steps for layer in step.children()):
            x, log_determinant = layer(x)
            nats = nats - log_determinant
        if self.next:
            onward, x = x.chunk(2, dim=1)
            nats = nats + self.next(onward)
        return nats + x.square().sum((1, 2, 3)) / 2


def bits_per_dimension(flow: Level, pixels: Tensor, noise: Tensor) -> Tensor:
    spread = pixels + noise
    below, above = (torch.log(MARGIN + BYTE_WIDTH * each) for each in (spread, 256 - spread))
    nats: Tensor = (flow(below - above) + (below + above).sum((1, 2, 3))) / pixels[0].numel()
    return (nats + math.log(2 * math.pi) / 2 - math.log(BYTE_WIDTH)) / math.log(2)
