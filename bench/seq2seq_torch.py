"""Runs training steps of the default `seq2seq` in PyTorch, and prints their median time as JSON."""

import json
import time
from statistics import median

import torch
from lm_torch import tune_malloc
from seq2seq import BATCH, HIDDEN, SOURCE, STEPS, TARGET, WARM_UP_STEPS
from seq2seq_model import KerasRMSprop, Translator, loss_of


def main() -> None:
    tune_malloc(measure_memory=False)
    torch.manual_seed(0)
    model = Translator("lstm", SOURCE.symbols, TARGET.symbols, HIDDEN)
    optimizer = KerasRMSprop(model.parameters())
    source = torch.randint(SOURCE.symbols, (SOURCE.steps, BATCH))
    target = torch.randint(TARGET.symbols, (TARGET.steps + 1, BATCH))
    inputs = model.inputs(source, target)  # outside the timing, which only favours PyTorch
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.step(loss_of(model(*inputs), target))
        times.append(1e3 * (time.perf_counter() - start))
    print(
        json.dumps({"peer": f"torch {torch.__version__}", "step_ms": median(times[WARM_UP_STEPS:])})
    )


if __name__ == "__main__":
    main()
