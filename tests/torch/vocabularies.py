"""Seeded text in many scripts, and small tokenizers with the pipelines of real models."""

import json
import random

from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

ALPHABETS = [
    "etaoinshr",
    "ETAOINSHR",
    "0123456789",
    ".,!?-_/(){}'\"<>|",
    " \t\n\r\u00a0\u3000\u2028\u0085",
    "éèüñßİ\u0131\u017f\u212aǅ",
    "e\u0301\u0308\u0323a",
    "абвгдеЖЩ",
    "αβγδΣς",
    "中文字符日本語のカナ",
    "한국어\u1112\u1161\u11ab",
    "مرحبا٠١٢",
    "नमस्ते१२",
    "ภาษาไทย",
    "😀👍🏽\u200d❤\ufe0f",
    "²½Ⅷ▁\x00\x7f\ufeff",
]
WORDS = ["'s", "'LL", "'Re", "<think>", " <mask> ", "  ", "\n\n", " ", " ", " ", " ", " "]
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]

SHORT = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACE = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def random_text(chance, runs):
    def run():
        if chance.random() < 0.4:
            return chance.choice(WORDS)
        return "".join(chance.choices(chance.choice(ALPHABETS), k=chance.randint(1, 6)))

    return "".join(run() for _ in range(runs))


def split_bytes(words, digits, slash=""):
    pattern = rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{slash}]*|{SPACE}"
    return pre.Sequence(
        [pre.Split(Regex(pattern), "isolated"), pre.ByteLevel(False, use_regex=False)]
    )


LETTERS = rf"{SHORT}|{LEAD}\p{{L}}+"
CASED = rf"{LEAD}{UPPER}*{LOWER}+{SHORT}?|{LEAD}{UPPER}+{LOWER}*{SHORT}?"
MARK_SPACES = normalizers.Replace(" ", "▁")
FALLBACK = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}

# The normalizer, the pre-tokenizer and the model's settings.
PIPELINES = {
    "gpt2": (None, pre.ByteLevel(False), {}),
    "smollm2": (None, pre.Sequence([pre.Digits(True), pre.ByteLevel(False)]), {}),
    "llama3": (None, split_bytes(LETTERS, "{1,3}"), {"ignore_merges": True}),
    "qwen2": (normalizers.NFC(), split_bytes(LETTERS, ""), {}),
    "phi4": (None, split_bytes(CASED, "{1,3}", "/"), {}),
    "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None, FALLBACK),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False), FALLBACK),
    "gemma3": (MARK_SPACES, pre.Split(" ", "merged_with_previous"), FALLBACK),
}

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_tokenizer(folder, pipeline, size=900):
    normalizer, pre_tokenizer, settings = PIPELINES[pipeline]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    falls_back = settings is FALLBACK
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=SPECIAL + [f"<0x{byte:02X}>" for byte in range(256 * falls_back)],
        initial_alphabet=[] if falls_back else pre.ByteLevel.alphabet(),
        limit_alphabet=90 if falls_back else 256,
        show_progress=False,
    )
    chance = random.Random(0)
    # As in SentencePiece, NUL gets no token but its byte's.
    corpus = [random_text(chance, 8).replace("\0", "") for _ in range(1000)]
    tokenizer.train_from_iterator(corpus, trainer)
    description = json.loads(tokenizer.to_str())
    description["model"] |= settings
    del description["added_tokens"][len(SPECIAL) :]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_tokens(
        [AddedToken("<think>", normalized=False), AddedToken("<mask>", lstrip=True, rstrip=True)]
    )
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": CHATML}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer
