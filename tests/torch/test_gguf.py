"""GGUF files against llama.cpp's own reader of them, the `gguf` package."""

import numpy as np
import pytest
import torch

pytest.importorskip("transformers")
gguf = pytest.importorskip("gguf")
from decoders import FAMILIES, Chats, write_model  # noqa: E402

# The most error of each, as a share of the weights' spread.
FORMATS = {"f16": 1e-3, "bf16": 4e-3, "q8_0": 0.01, "q6_k": 0.03, "q5_0": 0.06, "q5_1": 0.06}
FORMATS |= {"q5_k": 0.06, "q4_0": 0.12, "q4_1": 0.12, "q4_k": 0.12}


def read_weights(path, model):
    """By transformers' names, with the rows of q and k back in its order."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    for name, weight in model.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float32))
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.view(-1, model.config.head_dim // 2, 2, weight.shape[1]).transpose(1, 2)
        yield weight, values.reshape(weight.shape), tensor.tensor_type.name.lower()


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_means_what_it_does_to_llama_cpp(kind, tmp_path, neap_json, neap_train):
    folder, path = tmp_path / "model", tmp_path / "model.gguf"
    sizes = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1}
    model, chats = write_model(folder, "llama", **sizes), Chats(folder)
    neap_json("export", f"--model={folder}", f"--out={path}", f"--type={kind}")
    for weight, values, stored_as in read_weights(path, model):
        assert stored_as == (kind if weight.ndim == 2 else "f32")
        assert (values - weight).std() <= FORMATS[kind] * weight.std()
        weight.data = values
    expected = pytest.approx([chats.loss(model).item()], rel=2e-5)
    assert neap_train("lm", f"--init={path}", "--lora=1", *chats.options())[0] == expected
    shrunk = [f"--init={folder}", f"--quantize={kind}", "--lora=1"]
    assert neap_train("lm", *shrunk, *chats.options())[0] == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_the_same_model_in_a_file(family, tmp_path, neap_json, neap_train):
    folder, path = tmp_path / "model", tmp_path / "model.gguf"
    expressible = {
        "mistral": {"sliding_window": None},
        "qwen2": {"use_sliding_window": False, "layer_types": None},
        "smollm3": {"no_rope_layer_interval": 4, "num_hidden_layers": 4},
        "gemma3_text": {"query_pre_attn_scalar": 16, "layer_types": None, "num_hidden_layers": 6},
    }
    model, chats = write_model(folder, family, **expressible.get(family, {})), Chats(folder)
    neap_json("export", f"--model={folder}", f"--out={path}")
    losses, _ = neap_train("lm", f"--init={path}", *chats.options())
    assert losses == pytest.approx([chats.loss(model).item()], abs=1e-4)
