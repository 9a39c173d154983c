"""The tokenizer against `tokenizers`, and chat templates against transformers."""

import ctypes as c
import importlib.util
import json
import random
import re
from pathlib import Path

import pytest
import torch
from library import Library, struct

transformers = pytest.importorskip("transformers")
from jinja2 import TemplateError  # noqa: E402
from tokenizers import Tokenizer  # noqa: E402
from vocabularies import PIPELINES, random_text, write_tokenizer  # noqa: E402

Tokens = struct(ids=c.POINTER(c.c_int32), counted=c.POINTER(c.c_bool), count=c.c_int64)
Turn = struct(role=c.c_char_p, content=c.c_char_p)

FAMILIES = ["llama3", "tinyllama", "mistral", "qwen2", "qwen3", "smollm", "gemma3", "phi3", "phi4"]
TRL = importlib.util.find_spec("trl")
TEMPLATES = sorted(
    path
    for family in (FAMILIES if TRL else [])
    for path in Path(TRL.origin).parent.glob(f"chat_templates/{family}*.jinja")
)


class Ours:
    def __init__(self, library_path, folder):
        self.neap = Library(library_path, b"reference", torch.float32)
        opened = self.neap.call(
            "open_tokenizer_with", c.c_void_p, self.neap.ctx, bytes(folder), None
        )
        self.tokenizer = c.c_void_p(opened)

    def call(self, name, *arguments):
        tokens = self.neap.call(name, Tokens, self.tokenizer, *arguments)
        if message := self.neap.call("message", c.c_char_p, self.neap.ctx):
            self.neap.call("recover", c.c_int, self.neap.ctx)
            raise ValueError(message.decode())
        return tokens

    def encode(self, text):
        tokens = self.call("tokenize", text.encode(), c.c_size_t(len(text.encode())))
        return tokens.ids[: tokens.count]

    def chat(self, messages):
        turns = [Turn(turn["role"].encode(), turn["content"].encode()) for turn in messages]
        tokens = self.call("tokenize_chat", (Turn * len(turns))(*turns), c.c_int64(len(turns)))
        ids = tokens.ids[: tokens.count]
        return ids, [token for i, token in enumerate(ids) if tokens.counted and tokens.counted[i]]


def edit_json(path, edit):
    description = json.loads(path.read_text())
    edit(description)
    path.write_text(json.dumps(description))


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_ids_are_those_of_tokenizers(pipeline, library_path, tmp_path):
    theirs = write_tokenizer(tmp_path, pipeline)
    theirs.encode_special_tokens = True
    ours, chance = Ours(library_path, tmp_path), random.Random(1)
    texts = [random_text(chance, chance.choice([0, 1, 3, 30])) for _ in range(1500)]
    for text in [*texts, "a<|im_end|>b <s>", "e" * 5000, " " * 3000 + "x"]:
        assert ours.encode(text) == theirs.encode(text).ids, repr(text)


def test_merges_may_be_strings_and_a_whole_word_needs_none(library_path, tmp_path):
    def edit(description):
        model = description["model"]
        model["merges"] = [" ".join(pair) for pair in model["merges"]]
        model["vocab"]["zzyzx"] = len(model["vocab"])
        del description["added_tokens"][-2:]

    write_tokenizer(tmp_path, "llama3")
    edit_json(tmp_path / "tokenizer.json", edit)
    ours, text = Ours(library_path, tmp_path), random_text(random.Random(2), 200)
    assert ours.encode(text) == Tokenizer.from_file(f"{tmp_path}/tokenizer.json").encode(text).ids
    assert len(ours.encode("zzyzx")) == 1


@pytest.mark.parametrize("part", ["normalizer", "pre_tokenizer", "model"])
def test_an_unknown_step_is_refused_by_name(part, library_path, tmp_path):
    write_tokenizer(tmp_path, "qwen2")
    edit_json(tmp_path / "tokenizer.json", lambda whole: whole[part].update(type="Novel"))
    with pytest.raises(ValueError, match="Novel"):
        Ours(library_path, tmp_path).encode("a")


def conversation(*roles):
    said = {"system": "Be brief.", "user": ' What\'s 2 "+" 2?\n', "assistant": "Four, é中"}
    return [{"role": role, "content": f"{said[role]} {i}"} for i, role in enumerate(roles)]


CONVERSATIONS = [
    conversation(*opening, *turns)
    for opening in ([], ["system"])
    for turns in (["user"], ["user", "assistant"], ["user", "assistant", "user"])
] + [conversation("user", "assistant", "user", "assistant")]

# What ends a turn is a special token in each real vocabulary.
MARKERS = ["<|eot_id|>", "<|end|>", "<end_of_turn>", "<end_of_utterance>", "<|endoftext|>"]


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    tokenizer = write_tokenizer(folder, "llama3")
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(f"{folder}/tokenizer.json")
    return folder, transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="<|im_end|>"
    )


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_a_real_template_renders_as_in_transformers(template, vocabulary, library_path):
    folder, theirs = vocabulary
    theirs.chat_template = template.read_text()
    (folder / "chat_template.jinja").write_text(theirs.chat_template)
    ours = Ours(library_path, folder)
    for messages in CONVERSATIONS:
        is_prompt = messages[-1]["role"] == "user"
        try:
            expected = theirs.apply_chat_template(
                messages, add_generation_prompt=is_prompt, return_dict=False
            )
        except TemplateError as refusal:
            with pytest.raises(ValueError, match=re.escape(str(refusal)[:40])):
                ours.chat(messages)
            continue
        ids, counted = ours.chat(messages)
        assert ids == expected, theirs.decode(expected)
        if not is_prompt:
            counted_text = " ".join(theirs.convert_ids_to_tokens(counted)).replace(" ", "")
            assert counted_text.count("Four") == sum(m["role"] == "assistant" for m in messages)
            assert "What" not in counted_text
            assert theirs.added_tokens_decoder[counted[-1]].special
