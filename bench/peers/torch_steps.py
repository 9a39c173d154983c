"""Trains a workload in PyTorch, on random batches, until it is stopped."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import torch
from harness.workloads import CLASSES, IMAGE_SIDE, SOURCE, TARGET, Images, Lm, Seq2seq
from torch import Tensor, nn
from torch.nn import functional

from peers.images_model import Coupling, make_revnet
from peers.lm_model import MODES, Model
from peers.seq2seq_model import KerasRMSprop, Translator, loss_of
from peers.steps import parse_sizes, step_for_ever

Batch = tuple[Tensor, ...]
TINY_OPS, TINY_FLOATS = 1000, 16  # as in programs/tiny_ops.c


@dataclass(frozen=True)
class Trainer:
    draw: Callable[[], Batch]
    loss: Callable[..., Tensor]
    learn: Callable[[Tensor], object]
    weights: Iterable[Tensor] = ()
    blocks: Iterable[nn.Module] = ()  # what --compile compiles


def adamw(model: nn.Module) -> Callable[[Tensor], None]:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def learn(loss: Tensor) -> None:
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()

    return learn


def lm(options: list[str], mode: str) -> Trainer:
    size = parse_sizes(Lm, options)
    model = Model(size.depth, size.width, size.heads, size.context, mode, size.vocabulary)
    return Trainer(
        lambda: (torch.randint(size.vocabulary, (size.batch, size.context + 1)),),
        model.loss,
        adamw(model),
        model.parameters(),
        [*model.blocks, model.criterion],
    )


def seq2seq(options: list[str], mode: str) -> Trainer:
    size = parse_sizes(Seq2seq, options)
    model = Translator("lstm", SOURCE.symbols, TARGET.symbols, size.hidden)

    def draw() -> Batch:
        source = torch.randint(SOURCE.symbols, (SOURCE.steps, size.batch))
        target = torch.randint(TARGET.symbols, (TARGET.steps + 1, size.batch))
        return target, *model.inputs(source, target)

    return Trainer(
        draw,
        lambda target, *inputs: loss_of(model(*inputs), target),
        KerasRMSprop(model.parameters()).step,
        model.parameters(),
    )


def images(options: list[str], mode: str) -> Trainer:
    size = parse_sizes(Images, options)
    model = make_revnet(size.depth).to(memory_format=torch.channels_last)
    return Trainer(
        lambda: (
            torch.rand(size.batch, IMAGE_SIDE, IMAGE_SIDE, 1).permute(0, 3, 1, 2),
            torch.randint(CLASSES, (size.batch,)),
        ),
        lambda pixels, labels: functional.cross_entropy(model(pixels), labels),
        adamw(model),
        model.parameters(),
        [layer for layer in model if isinstance(layer, Coupling)],
    )


def tiny_ops(options: list[str], mode: str) -> Trainer:
    def chain(x: Tensor, shift: Tensor) -> Tensor:
        for _ in range(TINY_OPS // 2):
            x = torch.tanh(x + shift)
        return x.sum()

    leaves = torch.ones(TINY_FLOATS).requires_grad_(), torch.zeros(TINY_FLOATS).requires_grad_()
    return Trainer(lambda: leaves, chain, torch.autograd.backward)


def working_bytes(trainer: Trainer, loss: Callable[[Batch], Tensor]) -> int:
    """The most that a forward and a backward pass hold at once, apart from the gradients."""
    weights = [weight for weight in trainer.weights if weight.requires_grad]
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        torch.autograd.backward(loss(trainer.draw()))
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events)))


def append_profile(path: Path, title: str, step: Callable[[], None], cuda: bool) -> None:
    with torch.profiler.profile() as profile:
        step()
    order = "self_device_time_total" if cuda else "self_cpu_time_total"
    with path.open("a") as file:
        print(f"\n{title}\n{profile.key_averages().table(order, row_limit=40)}", file=file)


def main() -> None:
    builders = {build.__name__: build for build in (lm, seq2seq, images, tiny_ops)}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("workload", choices=builders)
    parser.add_argument("--mode", choices=MODES, default="stored")
    parser.add_argument("--precision", choices=("f32", "tf32", "bf16"), default="f32")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--profile", type=Path, help="add one step's profile to this file")
    arguments, sizes = parser.parse_known_args()

    device = "cuda" if arguments.cuda else "cpu"
    if arguments.cuda:  # this slows every op's dispatch, even for the CPU
        torch.set_default_device(device)
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = arguments.precision == "tf32"
    trainer = builders[arguments.workload](sizes, arguments.mode)
    for block in trainer.blocks if arguments.compile else ():
        block.compile(dynamic=False)

    def loss(batch: Batch) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=arguments.precision == "bf16"):
            return trainer.loss(*batch)

    def step(batch: Batch) -> None:
        trainer.learn(loss(batch))
        if arguments.cuda:
            torch.cuda.synchronize()

    step(trainer.draw())
    if arguments.profile:
        title = f"PyTorch {arguments.mode}, {arguments.precision}"
        append_profile(arguments.profile, title, lambda: step(trainer.draw()), arguments.cuda)
    if arguments.cuda:
        memory = {"peak_bytes": torch.cuda.max_memory_reserved()}
    else:
        memory = {"working_bytes": working_bytes(trainer, loss)}
    step_for_ever(trainer.draw, step, memory)


if __name__ == "__main__":
    main()
