"""`neap train seq2seq` and `neap translate` against PyTorch, from the same weights and pairs."""

import json
import random
import subprocess

import pytest
import torch
from checkpoints import weights_of
from peers.seq2seq_model import KerasRMSprop, Translator, loss_of
from safetensors.torch import save_file

# 23 pairs train, in four batches of 5 and one of 3, and 6 are held out.
PAIRS, KEPT, BATCH, HIDDEN, STEPS, LR = 29, 23, 5, 13, 50, 1e-2
CIPHER = str.maketrans("abcde.", 'zé€\U0001f600"!')


class Data:
    """Made-up pairs, and the symbols and padding that the command's manual gives them."""

    def __init__(self, folder):
        draw = random.Random(1)
        self.sources = ["".join(draw.choices("abcde.", k=draw.randint(1, 5))) for _ in range(PAIRS)]
        targets = [source.translate(CIPHER)[::-1] for source in self.sources]
        self.path = folder / "pairs.txt"
        lines = [f"{a}\t{b}\n" for a, b in zip(self.sources, targets, strict=True)]
        self.path.write_text("".join(lines) + "unread\tpair\n", encoding="utf-8")
        _, self.source = encode(self.sources, 0)
        self.characters, self.target = encode([f"\t{target}\n" for target in targets], 1)

    def model(self, cell, depth):
        torch.manual_seed(2)
        return Translator(cell, int(self.source.max()) + 1, len(self.characters), HIDDEN, depth)

    def predict(self, model, rows):
        target = self.target[:, rows]
        return model(*model.inputs(self.source[:, rows], target)), target


def encode(texts, spare):
    characters = sorted(set(" ".join(texts)))
    length = max(map(len, texts)) + spare
    rows = [[characters.index(character) for character in text.ljust(length)] for text in texts]
    return characters, torch.tensor(rows).T


def train(model, data):
    optimizer = KerasRMSprop(model.parameters(), LR)
    batches = torch.arange(KEPT).split(BATCH)
    losses = []
    for step in range(STEPS):
        loss = loss_of(*data.predict(model, batches[step % len(batches)]))
        optimizer.step(loss)
        losses.append(loss.item())
    return losses


@pytest.fixture
def run_both(neap_train, tmp_path):
    """Trains PyTorch's model and neap from its file, and compares every loss."""

    def run(cell, depth, *options):
        data = Data(tmp_path)
        model = data.model(cell, depth)
        save_file(model.state_dict(), tmp_path / "start")
        files = [
            f"--data={data.path}",
            f"--init={tmp_path / 'start'}",
            f"--save={tmp_path / 'end'}",
        ]
        sizes = [f"--pairs={PAIRS}", f"--batch={BATCH}", f"--lr={LR}"]
        losses, summary = neap_train("seq2seq", *files, *sizes, "--no-shuffle", *options)
        assert losses == pytest.approx(train(model, data), abs=1e-4)
        return data, model, summary

    return run


@pytest.fixture
def device(request, pytestconfig, monkeypatch):
    if request.param == "cuda":
        if not (emulator := pytestconfig.getoption("--emulator")):
            pytest.skip("needs --emulator")
        monkeypatch.setenv("NEAP_CUDA_PLUGIN", str(emulator.resolve()))
    return request.param


@pytest.mark.parametrize("capture", [(), ("--capture",)], ids=["eager", "captured"])
@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_fifty_losses_and_the_score_follow_pytorch(run_both, cell, device, capture):
    data, model, summary = run_both(cell, 1, f"--device={device}", *capture)
    assert (summary.get("replays", 0) > STEPS / 2) == bool(capture)
    logits, target = data.predict(model, slice(KEPT, PAIRS))
    assert summary["val_loss"] == pytest.approx(loss_of(logits, target).item(), abs=1e-4)
    accuracy = (logits.argmax(-1) == target[1:]).float().mean().item()
    assert summary["val_accuracy"] == pytest.approx(accuracy)


@torch.no_grad()
def translate_greedily(model, data, row):
    """Runs the whole model again for each symbol. The one after the last is only a placeholder."""
    symbols, total = [data.characters.index("\t")], 0.0
    while len(symbols) < len(data.target) - 1 and data.characters[symbols[-1]] != "\n":
        inputs = model.inputs(data.source[:, [row]], torch.tensor([*symbols, 0]).unsqueeze(1))
        best, symbol = model(*inputs)[-1, 0].log_softmax(0).max(0)
        symbols.append(int(symbol))
        total += best.item()
    return "".join(data.characters[symbol] for symbol in symbols[1:]).removesuffix("\n"), total


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_pytorch_loads_the_saved_file_and_translates_alike(run_both, pytestconfig, tmp_path, cell):
    data, model, _ = run_both(cell, 2)
    model.load_state_dict(weights_of(tmp_path / "end"), strict=True)
    command = [pytestconfig.getoption("--neap"), "translate", "--json", "--model", tmp_path / "end"]
    output = subprocess.run([*command, *data.sources], stdout=subprocess.PIPE, check=True).stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["source"] for line in lines] == data.sources
    for row, line in enumerate(lines):
        translation, log_probability = translate_greedily(model, data, row)
        assert line["translation"] == translation
        assert line["log_probability"] == pytest.approx(log_probability, abs=1e-4)
