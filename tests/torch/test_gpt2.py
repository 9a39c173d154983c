"""`neap train lm --init FOLDER` against transformers, on tiny GPT-2s with random weights."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy

transformers = pytest.importorskip("transformers")

# More rows than the fused output layer takes at once, and more classes than fit in a byte.
VOCABULARY, POSITIONS, CONTEXT, BATCH, STEPS, LR = 1031, 40, 33, 17, 4, 1e-2
TRAINING_TOKENS = STEPS * BATCH * CONTEXT + 1
TOLERANCE = 1e-4

CONFIGS = {
    "usual": {},
    "unusual": {
        "n_inner": 20,
        "activation_function": "gelu",
        "layer_norm_epsilon": 0.1,
        "scale_attn_by_inverse_layer_idx": True,
        "tie_word_embeddings": False,
    },
    "unscaled": {"scale_attn_weights": False, "activation_function": "relu"},
}


@dataclass
class Start:
    """A folder and a token file, with the model and the ids that they hold."""

    model: torch.nn.Module
    ids: torch.Tensor
    folder: Path
    tokens: Path

    def options(self, steps=STEPS):
        files = [f"--init={self.folder}", f"--data={self.tokens}", "--val-fraction=0.5"]
        sizes = [f"--context={CONTEXT}", f"--batch={BATCH}", f"--steps={steps}"]
        return [*files, *sizes, f"--lr={LR}", "--warmup=0", "--no-shuffle", "--threads=1"]

    def windows(self, held_out):
        part = self.ids[TRAINING_TOKENS:] if held_out else self.ids[:TRAINING_TOKENS]
        return part.unfold(0, CONTEXT + 1, CONTEXT)

    def train(self):
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        optimizer, losses = torch.optim.AdamW(trained, lr=LR), []
        for batch in self.windows(held_out=False).split(BATCH):
            loss = cross_entropy(self.model(batch[:, :-1]).logits.mT, batch[:, 1:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    def assert_scores(self, summary, model=None):
        windows = self.windows(held_out=True)
        with torch.no_grad():
            logits = (model or self.model)(windows[:, :-1]).logits.mT
        loss = cross_entropy(logits, windows[:, 1:]).item()
        accuracy = (logits.argmax(1) == windows[:, 1:]).float().mean().item()
        assert summary["val_loss"] == pytest.approx(loss, abs=TOLERANCE)
        assert summary["val_accuracy"] == pytest.approx(accuracy, abs=2e-3)

    def edit_weights(self, edit):
        path = self.folder / "model.safetensors"
        save_file(edit(load_file(path)), path, metadata={"format": "pt"})


@pytest.fixture
def start(tmp_path):
    def make(**settings):
        torch.manual_seed(1)
        sizes = {"vocab_size": VOCABULARY, "n_positions": POSITIONS, "n_embd": 12, "n_head": 3}
        config = transformers.GPT2Config(
            **sizes, n_layer=2, bos_token_id=0, eos_token_id=0, **settings
        )
        model = transformers.GPT2LMHeadModel(config).eval()
        for weight in model.parameters():  # zeros and ones would hide mistakes
            weight.data += 0.2 * torch.randn_like(weight)
        model.save_pretrained(tmp_path / "gpt2")
        ids = torch.tensor([7, 300, VOCABULARY - 1])[torch.randint(3, (2 * TRAINING_TOKENS,))]
        np.save(tmp_path / "ids.npy", ids.numpy().astype(np.uint16))
        return Start(model, ids, tmp_path / "gpt2", tmp_path / "ids.npy")

    return make


def load_strictly(folder):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(found.values()), found
    return model


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_fine_tuning_is_transformers_and_saves_a_folder_for_it(config, start, neap_train, tmp_path):
    same = start(**config)
    losses, summary = neap_train("lm", *same.options(), f"--save={tmp_path}/tuned/")
    expected = same.train()
    assert expected[0] - expected[-1] > 100 * TOLERANCE, "the case must learn something"
    assert losses == pytest.approx(expected, abs=TOLERANCE)
    same.assert_scores(summary)
    same.assert_scores(summary, load_strictly(tmp_path / "tuned"))


def test_a_tied_weight_that_is_updated_in_backward_has_both_its_gradients(start, neap_train):
    same = start()
    losses, _ = neap_train("lm", *same.options(), "--update-in-backward")
    assert losses == pytest.approx(same.train(), abs=TOLERANCE)


def test_the_hubs_own_files_have_no_prefix_and_hold_masks(start, neap_train):
    same = start()
    masks = {f"h.{i}.attn.bias": torch.ones(1, 1, POSITIONS, POSITIONS).tril() for i in (0, 1)}
    same.edit_weights(
        lambda weights: masks | {k.removeprefix("transformer."): v for k, v in weights.items()}
    )
    same.assert_scores(neap_train("lm", *same.options(steps=0))[1])


def test_a_head_that_differs_is_used_although_the_config_ties_it(start, neap_train):
    same = start()
    same.edit_weights(lambda weights: weights | {"lm_head.weight": torch.randn(VOCABULARY, 12)})
    theirs = transformers.AutoModelForCausalLM.from_pretrained(same.folder)
    same.assert_scores(neap_train("lm", *same.options(steps=0))[1], theirs)


def test_a_tied_weight_may_be_saved_as_the_head_alone(start, neap_train):
    same = start()
    table = "transformer.wte.weight"
    same.edit_weights(
        lambda weights: {k.replace(table, "lm_head.weight"): v for k, v in weights.items()}
    )
    losses, _ = neap_train("lm", *same.options())
    assert losses == pytest.approx(same.train(), abs=TOLERANCE)


def test_a_folder_in_half_precision_is_saved_in_full(start, neap_train, tmp_path):
    same = start()
    same.model.half().save_pretrained(same.folder)
    (same.folder / "merges.txt").write_text("a b")
    _, summary = neap_train("lm", *same.options(steps=0), f"--save={tmp_path}/full")
    same.assert_scores(summary, same.model.float())
    assert load_strictly(tmp_path / "full").dtype == torch.float32
    assert (tmp_path / "full/merges.txt").read_text() == "a b"


@pytest.mark.parametrize("dtype", ["<i2", ">u2", "<i4", ">u4", "<i8", "<u8"])
def test_ids_may_have_any_integer_type(dtype, start, neap_train):
    same = start()
    np.save(same.tokens, same.ids.numpy().astype(dtype))
    same.assert_scores(neap_train("lm", *same.options(steps=0))[1])


def test_frozen_weights_train_as_in_pytorch(start, neap_train):
    same = start()
    losses, _ = neap_train("lm", *same.options(), "--freeze=wte,h.0", "--unfreeze=ln_*")
    for name, weight in same.model.named_parameters():
        weight.requires_grad = ".ln_" in name or not (".wte." in name or ".h.0." in name)
    assert losses == pytest.approx(same.train(), abs=TOLERANCE)


def test_lora_saves_its_targets_changed_by_their_rank_and_nothing_else(start, neap_train, tmp_path):
    same = start()
    lora = ["--lora=2", "--lora-alpha=4", "--lora-targets=c_attn,mlp.c_proj"]
    _, summary = neap_train("lm", *same.options(), *lora, f"--save={tmp_path}/tuned")
    tuned = load_strictly(tmp_path / "tuned")
    same.assert_scores(summary, tuned)
    for name, weight in same.model.state_dict().items():
        change = torch.atleast_2d(tuned.state_dict()[name] - weight)
        is_target = name.endswith(("c_attn.weight", "mlp.c_proj.weight"))
        assert torch.linalg.matrix_rank(change, atol=1e-5) == (2 if is_target else 0), name


def test_weights_that_are_missing_or_misshapen_are_named(start, pytestconfig):
    same = start()
    command = [pytestconfig.getoption("--neap"), "train", "lm", *same.options(), "--json"]
    bias = "transformer.h.1.mlp.c_fc.bias"

    def run(*options):
        return subprocess.run([*command, *options], capture_output=True, text=True, check=False)

    same.edit_weights(lambda weights: weights | {bias: torch.zeros(5)})
    assert f"{bias} is [5], but the model wants [48]" in run().stderr
    assert run("--ignore-weights=c_fc.bias").returncode == 0
    same.edit_weights(lambda weights: {k: v for k, v in weights.items() if k != bias})
    refused, allowed = run(), run("--allow-missing")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert f"lacks {bias}" in refused.stderr
    assert allowed.stderr.count(f"lacks {bias}") == 1
    assert json.loads(allowed.stdout.splitlines()[-1])["done"]
