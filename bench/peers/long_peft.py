"""The part of homes.py that transformers and peft do: LoRA on consecutive windows of a text, with
every block checkpointed. It prints a line of JSON for each step.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from peers.chat_peft import LR, RANK


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("context", type=int)
    parser.add_argument("steps", type=int)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.folder)
    ids = torch.tensor(tokenizer(arguments.text.read_text("utf-8"), verbose=False).input_ids)

    base = AutoModelForCausalLM.from_pretrained(arguments.folder, dtype=torch.float32)
    base.gradient_checkpointing_enable({"use_reentrant": False})
    model = get_peft_model(base, LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear"))
    model.train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=LR, fused=True)
    for window in ids.unfold(0, arguments.context + 1, arguments.context)[: arguments.steps]:
        start = time.perf_counter()
        loss = torch.nn.functional.cross_entropy(
            model(window[None, :-1], use_cache=False).logits[0], window[1:]
        )
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"loss": loss.item(), "ms": 1000 * (time.perf_counter() - start)}))
    print(json.dumps({"done": True}))


if __name__ == "__main__":
    main()
