"""The part of chat.py that transformers and peft do. It prints a line of JSON for each step.

Each conversation runs alone, without padding, and only the tokens that count get logits. That is
the fastest form that we found on a CPU.
"""

import argparse
import json
import time
from itertools import islice
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH, RANK, LR = 8, 8, 2e-4


def read_answers(folder: str, path: Path, count: int) -> list[tuple[torch.Tensor, int]]:
    """Each conversation's tokens, and how many of those are its one answer's."""
    tokenizer, answers = AutoTokenizer.from_pretrained(folder), []
    with path.open(encoding="utf-8") as rows:
        for turns in (json.loads(row)["messages"] for row in islice(rows, count)):
            prompt, whole = (
                tokenizer.apply_chat_template(part, add_generation_prompt=asks, return_dict=False)
                for part, asks in ((turns[:-1], True), (turns, False))
            )
            end = whole.index(tokenizer.eos_token_id, len(prompt)) + 1
            answers.append((torch.tensor(whole[:end]), end - len(prompt)))
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("data", type=Path)
    parser.add_argument("steps", type=int)
    arguments = parser.parse_args()

    folder = arguments.model
    if not Path(folder).is_dir():
        folder = snapshot_download(folder, allow_patterns=["*.json", "*.safetensors"])
    answers = read_answers(folder, arguments.data, BATCH * arguments.steps)
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear"))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=LR, fused=True)
    for first in range(0, len(answers), BATCH):
        start, batch, mean = time.perf_counter(), answers[first : first + BATCH], 0.0
        counted = sum(length for _, length in batch)
        for ids, length in batch:
            logits = model(ids[None, :-1], use_cache=False, logits_to_keep=length).logits[0]
            loss = torch.nn.functional.cross_entropy(logits, ids[-length:]) * length / counted
            torch.autograd.backward(loss)
            mean += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"loss": mean, "ms": 1000 * (time.perf_counter() - start)}))
    print(json.dumps({"folder": folder}))


if __name__ == "__main__":
    main()
