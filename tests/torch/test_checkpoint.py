"""Moments, unpacked as docs/files.md says, against those of PyTorch's Adam."""

import math

import pytest
import torch
from peers.lm_model import Model
from safetensors.torch import load_file, save_file

CONTEXT, BATCH, BLOCK = 5, 3, 128


def split_int8(packed):
    """Each element's code, and the scale of its block."""
    count = len(packed) // (BLOCK + 2) * BLOCK
    scales = packed[count:].clone().view(torch.int16).int()
    return packed[:count].int(), scales.repeat_interleave(BLOCK)


def unpack_int8(packed, is_first):
    codes, scales = split_int8(packed)
    bases, cuts = scales & 2047, 20 + (scales >> 12 & 3)
    if not is_first:
        is_zero = (codes == 0) & (scales >> 15 != 0)
        return ((codes + bases) << cuts).view(torch.float32) * ~is_zero
    magnitudes = (((codes & 127) + bases) << cuts).view(torch.float32)
    return torch.where(codes > 127, -magnitudes, magnitudes) * (codes != 0)


UNPACK = {
    "f32": lambda packed, _: packed.flatten(),
    "bf16": lambda packed, _: packed.clone().view(torch.bfloat16).float(),
    "int8": unpack_int8,
}


@pytest.mark.parametrize(("state", "error"), [("f32", 1e-4), ("bf16", 2**-7), ("int8", 2**-3)])
def test_saved_moments_are_pytorchs(neap_train, tmp_path, state, error):
    torch.manual_seed(1)
    model, text = Model(1, 10, 2, CONTEXT, "stored"), torch.randint(256, (CONTEXT * BATCH + 1,))
    save_file(model.state_dict(), tmp_path / "start")
    (tmp_path / "text").write_bytes(bytes(text.tolist()))
    files = [f"--data={tmp_path}/text", f"--init={tmp_path}/start", f"--save={tmp_path}/end"]
    options = f"--heads=2 --batch={BATCH} --steps=1 --no-shuffle --val-fraction=0"
    neap_train("lm", *files, *options.split(), f"--optimizer-state={state}")
    adam = torch.optim.AdamW(model.parameters())
    model.loss(text.unfold(0, CONTEXT + 1, CONTEXT)).backward()
    adam.step()
    saved = load_file(tmp_path / "end")
    for name, weight in model.named_parameters():
        assert saved[f"neap.optimizer.0.{name}.updates"] == 1
        for ours, theirs in (("first_moment", "exp_avg"), ("second_moment", "exp_avg_sq")):
            packed = saved[f"neap.optimizer.0.{name}.{ours}"]
            values = UNPACK[state](packed, ours == "first_moment")
            expected = adam.state[weight][theirs].flatten()
            assert state == "f32" or len(values) == BLOCK * math.ceil(len(expected) / BLOCK)
            misses = values[: len(expected)] - expected
            if state == "int8":  # each shift of a block gives up one bit of its mantissas
                misses /= 1 << (split_int8(packed)[1][: len(expected)] >> 12 & 3)
            assert misses.norm() <= error * expected.norm(), name
