"""Each family of pretrained decoder against transformers and peft."""

import json

import pytest
import torch

pytest.importorskip("transformers")
from decoders import FAMILIES, Chats, load_model, load_tokenizer, write_model

TOLERANCE = 1e-4


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def assert_same_loss(neap_train, folder, model, *options, chats=None):
    chats = chats or Chats(folder)
    losses, _ = neap_train("lm", f"--init={folder}", *chats.options(), *options)
    assert losses == pytest.approx([chats.loss(model).item()], abs=TOLERANCE)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_and_the_gradients_are_transformers(family, folder, device_train, tmp_path):
    model, chats = write_model(folder, family), Chats(folder)
    # One step of plain descent at a rate of 1 leaves each weight less its gradient.
    descent = ["--optimizer=sgd", "--lr=1", "--momentum=0", "--weight-decay=0"]
    assert_same_loss(device_train, folder, model, *descent, f"--save={tmp_path}/stepped")
    chats.loss(model).backward()
    stepped = dict(load_model(tmp_path / "stepped").named_parameters())
    for name, weight in model.named_parameters():
        gradient = (weight - stepped[name]).detach()
        torch.testing.assert_close(gradient, weight.grad, rtol=0, atol=TOLERANCE, msg=name)


ORIGINAL = {"original_max_position_embeddings": 16}
ROPES = {
    "linear": {"factor": 4.0},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    "yarn": {"factor": 16.0, **ORIGINAL},
}


@pytest.mark.parametrize("kind", ROPES)
def test_scaled_positions_are_read_from_either_style_of_config(kind, folder, neap_train):
    rope = {"rope_type": kind, **ROPES[kind]}
    model = write_model(folder, "llama", rope_parameters=rope | {"rope_theta": 50.0})
    assert_same_loss(neap_train, folder, model)
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    (folder / "config.json").write_text(
        json.dumps(config | {"rope_theta": 50, "rope_scaling": rope})
    )
    assert_same_loss(neap_train, folder, model)


def test_gemmas_older_config_has_two_bases_and_a_pattern(folder, neap_train):
    write_model(folder, "gemma3_text")
    config = json.loads((folder / "config.json").read_text())
    for newer in ("rope_parameters", "layer_types", "_sliding_window_pattern"):
        config.pop(newer, None)
    config |= {"rope_theta": 70, "rope_local_base_freq": 9, "sliding_window_pattern": 2}
    config["rope_scaling"] = {"rope_type": "linear", "factor": 8.0}
    (folder / "config.json").write_text(json.dumps(config))
    assert_same_loss(neap_train, folder, load_model(folder))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_shards_of_16_bit_weights_are_read_as_they_are(dtype, folder, device_train):
    model = write_model(folder, "qwen3", dtype, shard="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert_same_loss(device_train, folder, model, "--lora=2")


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_answers_are_transformers(family, folder, neap_json):
    model = write_model(folder, family)
    prompt = load_tokenizer(folder).apply_chat_template(
        [{"role": "user", "content": "one set"}], add_generation_prompt=True, return_tensors="pt"
    )
    expected = model.generate(**prompt, do_sample=False, max_new_tokens=20)[0]
    options = ["--chat", "--prompt=one set", "--length=20", "--temperature=0"]
    (sample,) = neap_json("sample", f"--model={folder}", *options)
    assert sample["ids"] == expected[prompt.input_ids.shape[1] :].tolist()


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2"])
def test_an_adapter_goes_from_peft_through_training_and_back(family, folder, neap_train, tmp_path):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        r=2,
        lora_alpha=6,
        target_modules="all-linear",
        init_lora_weights=False,
        fan_in_fan_out=family == "gpt2",
    )
    model = peft.get_peft_model(write_model(folder, family, torch.bfloat16), config)
    model.save_pretrained(tmp_path / "adapter")
    chats, tuned = Chats(folder), tmp_path / "tuned"
    options = [f"--adapter={tmp_path}/adapter", "--lr=1e-3", "--weight-decay=0", f"--save={tuned}"]
    losses, _ = neap_train("lm", f"--init={folder}", *chats.options(steps=3), *options)

    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], lr=1e-3)
    for loss in losses:
        optimizer.zero_grad()
        expected = chats.loss(model)
        assert loss == pytest.approx(expected.item(), abs=TOLERANCE)
        expected.backward()
        optimizer.step()
    trained = chats.loss(model).item()
    assert trained < losses[0] - 100 * TOLERANCE
    for result in (
        load_model(tuned),
        peft.PeftModel.from_pretrained(load_model(folder), tuned / "adapter"),
    ):
        assert chats.loss(result).item() == pytest.approx(trained, abs=TOLERANCE)
