"""Tiny decoders of each family with random weights, as transformers saves them."""

import json
import random

import torch
import transformers
from vocabularies import random_text, write_tokenizer

VOCABULARY = 928
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
IDS = {"bos_token_id": 1, "eos_token_id": 4, "pad_token_id": 4}
WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {"head_dim": 12},
    "mistral": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, **WINDOWS},
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True},
    "smollm3": {"no_rope_layer_interval": 2},
    "gemma3_text": {"head_dim": 16, "query_pre_attn_scalar": 24, **WINDOWS},
    "phi3": {"partial_rotary_factor": 0.5},
    "gpt2": {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0},
}
PIPELINES = {"mistral": "llama2", "gemma3_text": "gemma3", "phi3": "phi4", "qwen2": "qwen2"}


def write_model(folder, family, dtype=torch.float32, shard="1GB", **settings):
    torch.manual_seed(1)
    sizes = SIZES | IDS | FAMILIES[family] | settings
    if family == "gpt2":
        del sizes["intermediate_size"], sizes["num_key_value_heads"]
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():  # zeros and ones would hide mistakes
        weight.data += 0.2 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    write_tokenizer(folder, PIPELINES.get(family, "llama3"))
    return load_model(folder)


def load_model(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)


def load_tokenizer(folder):
    config = json.loads((folder / "tokenizer_config.json").read_text())
    return transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json", **config)


class Chats:
    """Conversations of unequal lengths, in a file and as transformers would train on them."""

    def __init__(self, folder, count=3):
        chance, tokenizer = random.Random(3), load_tokenizer(folder)
        self.path, self.count, self.examples, rows = folder.parent / "chats.jsonl", count, [], []
        for i in range(count):
            question, answer = (f"a{random_text(chance, 1 + i % 3)}." for _ in range(2))
            turns = [{"role": "user", "content": question}]
            prompt = tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, return_dict=False
            )
            turns.append({"role": "assistant", "content": answer})
            ids = tokenizer.apply_chat_template(turns, return_dict=False)
            end = ids.index(tokenizer.eos_token_id, len(prompt)) + 1
            self.examples.append((torch.tensor(ids[:end]), len(prompt)))
            rows.append(json.dumps({"messages": turns}))
        self.path.write_text("\n".join(rows))

    def options(self, steps=1):
        plain = ["--no-shuffle", "--val-fraction=0", "--warmup=0", "--schedule=constant"]
        sizes = [f"--batch={self.count}", f"--epochs={steps}", "--clip=0", "--threads=1"]
        return [f"--data={self.path}", *plain, *sizes]

    def loss(self, model):
        logits = [model(ids[None]).logits[0, start - 1 : -1] for ids, start in self.examples]
        targets = [ids[start:] for ids, start in self.examples]
        return torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(targets))
