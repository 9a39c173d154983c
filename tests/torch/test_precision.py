"""bf16 against PyTorch in f32 or f64, with each product's operands rounded by PyTorch."""

import ctypes as c
from functools import partial

import pytest
import torch
from harness.workloads import Lm
from safetensors.torch import load_file, save_file
from test_lm import make_model, make_text, windows_of
from torch.nn import functional

BF16 = 2  # NEAP_PRECISION_BF16


def rounded(x):
    return x.bfloat16().to(x.dtype)


class RoundedProduct(torch.autograd.Function):
    """x [.., k] times the transpose of weight [n, k]."""

    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(rounded(x), rounded(weight))
        return rounded(x) @ rounded(weight).T

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        return rounded(dy) @ weight, rounded(dy).flatten(0, -2).T @ x.flatten(0, -2)


def rounded_linear(x, weight, bias=None):
    return RoundedProduct.apply(x, weight) + (0 if bias is None else bias)


def test_linear_and_its_gradients_round_as_pytorch_does(trials):
    neap, _, generators = trials
    neap.call("set_precision", None, neap.ctx, c.c_int(BF16))
    for generator in generators:
        m, n, k = (generator.choice((1, 2, 17, 64, 75)) for _ in range(3))
        inputs = [torch.randn(m, k), torch.randn(n, k), torch.randn(n)]
        ours = partial(neap.op, "apply_linear")
        neap.compare(inputs, ours, rounded_linear, (m, n, k), second=False)  # the model has none


def gradients_of(size, batch):
    model = make_model(size)
    model.loss(batch).backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_lm_has_the_gradients_of_rounded_linear_layers(device, neap_train, tmp_path, monkeypatch):
    """A last bit can tip a later rounding: noise of 1e-6 in PyTorch's own input moves its gradients
    a quarter of the way to those of f32. So that distance is the measure."""
    size = Lm(depth=1, width=51, heads=3, context=37, batch=5)
    text, model = make_text(1000), make_model(size)
    data, start, end = (tmp_path / name for name in ("text", "start", "end"))
    data.write_bytes(text)
    save_file(model.state_dict(), start)
    files = [f"--data={data}", f"--init={start}", f"--save={end}", "--no-shuffle"]
    one_step = ["--optimizer=sgd", "--lr=1", "--warmup=0", "--steps=1", "--val-fraction=0"]
    neap_train("lm", *size.options(), *files, *one_step, "--precision=bf16", f"--device={device}")
    saved = load_file(end)
    ours = torch.cat(
        [(weight - saved[name]).flatten() for name, weight in model.named_parameters()]
    )

    batch = windows_of(text, size.context)[: size.batch]
    exact = gradients_of(size, batch)
    monkeypatch.setattr(functional, "linear", rounded_linear)
    expected = gradients_of(size, batch)
    assert (ours - expected).norm() < 0.5 * (exact - expected).norm()
