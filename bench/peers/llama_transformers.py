"""The part of gpu_llama.py that transformers and peft do, on a GPU if there is one."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from peers.steps import step_for_ever

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def draw(folder: Path) -> None:
    """Gives a folder that has only its config random weights, in bf16."""
    with torch.device(DEVICE):
        config = AutoConfig.from_pretrained(folder)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    print(json.dumps({"done": True}))


def train(folder: Path, batch: int, context: int, rank: int, checkpointed: bool) -> None:
    """As neap does, it keeps what it trains in f32, and what is frozen as it is stored."""
    stored = torch.bfloat16 if rank else torch.float32
    base: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=stored)
    base.to(DEVICE).train()
    if checkpointed:
        base.gradient_checkpointing_enable({"use_reentrant": False})
    if rank:
        get_peft_model(base, LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear"))
    for block in base.model.layers:
        block.compile()
    trained = [weight for weight in base.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=True)

    @torch.compile
    def score(features: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = base.lm_head(features).flatten(0, 1).float()
        return torch.nn.functional.cross_entropy(logits, targets.flatten())

    def step(ids: torch.Tensor) -> float:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = score(base.model(ids[:, :-1], use_cache=False).last_hidden_state, ids[:, 1:])
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    shape = (batch, context + 1)
    step_for_ever(lambda: torch.randint(base.config.vocab_size, shape, device=DEVICE), step, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--draw", action="store_true")
    parser.add_argument("--checkpointed", action="store_true")
    for name in ("batch", "context", "lora"):
        parser.add_argument(f"--{name}", type=int, default=0)
    given = parser.parse_args()
    if given.draw:
        draw(given.folder)
    else:
        train(given.folder, given.batch, given.context, given.lora, given.checkpointed)


if __name__ == "__main__":
    main()
