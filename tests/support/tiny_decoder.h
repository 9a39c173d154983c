/* The files of a tiny pretrained model, but for its weights. */
#ifndef NEAP_TESTS_SUPPORT_TINY_DECODER_H
#define NEAP_TESTS_SUPPORT_TINY_DECODER_H

#define JSON(...) #__VA_ARGS__

enum tiny_token { UNKNOWN, START, END, SPACE, A, B, AB, COLON, USER };

/* clang-format off */
#define TINY_CONFIG JSON({                                                                       \
    "model_type": "llama", "vocab_size": 9, "hidden_size": 32, "intermediate_size": 64,          \
    "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1,                  \
    "max_position_embeddings": 64, "initializer_range": 0.3})

#define TINY_TOKENIZER JSON({                                                                    \
    "added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": false},          \
                     {"id": 2, "content": "<end>", "special": true, "normalized": false}],       \
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},               \
    "model": {"type": "BPE", "unk_token": "?", "byte_fallback": true, "merges": ["a b"],         \
              "vocab": {"?": 0, "<s>": 1, "<end>": 2, "▁": 3, "a": 4, "b": 5, "ab": 6, ":": 7,   \
                        "u": 8}}})

/* "<s>u:QUESTION<end> a:ANSWER<end> " */
#define TINY_TEMPLATE                                                                            \
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end> {% endfor %}"    \
    "{% if add_generation_prompt %}a:{% endif %}"

#define TINY_CHAT JSON({"messages": [{"role": "user", "content": "a"},                           \
                                     {"role": "assistant", "content": "ab b"}]})

/* Names and contents. */
#define TINY_DECODER_FILES                                                                       \
    {"config.json", TINY_CONFIG}, {"tokenizer.json", TINY_TOKENIZER},                            \
    {"tokenizer_config.json", "{\"bos_token\": \"<s>\", \"eos_token\": \"<end>\", "              \
                              "\"chat_template\": \"" TINY_TEMPLATE "\"}"}
/* clang-format on */

#endif
