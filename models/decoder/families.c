/* The families of decoder. A new one is a row here. */
#include "models/decoder/architecture.h"

#define LLAMA_PARTS                                                                \
    .body = "model", .tokens = "embed_tokens", .blocks = "layers", .norm = "norm", \
    .before_attention = "input_layernorm", .attention = "self_attn", .mlp = "mlp"
#define LLAMA_BRANCH                                                                   \
    .q = "q_proj", .k = "k_proj", .v = "v_proj", .out = "o_proj", .gate = "gate_proj", \
    .up = "up_proj", .down = "down_proj"

static const struct part_names llama = {LLAMA_PARTS, .before_mlp = "post_attention_layernorm",
                                        .branch = {LLAMA_BRANCH}};

static const struct part_names qwen3 = {
    LLAMA_PARTS, .before_mlp = "post_attention_layernorm",
    .branch = {LLAMA_BRANCH, .q_norm = "q_norm", .k_norm = "k_norm"}};

static const struct part_names gemma3 = {
    LLAMA_PARTS, .after_attention = "post_attention_layernorm",
    .before_mlp = "pre_feedforward_layernorm", .after_mlp = "post_feedforward_layernorm",
    .branch = {LLAMA_BRANCH, .q_norm = "q_norm", .k_norm = "k_norm"}};

static const struct part_names phi3 = {
    LLAMA_PARTS, .before_mlp = "post_attention_layernorm",
    .branch = {.qkv = "qkv_proj", .out = "o_proj", .gate_up = "gate_up_proj", .down = "down_proj"}};

static const struct part_names gpt2 = {
    .body = "transformer",
    .tokens = "wte",
    .positions = "wpe",
    .blocks = "h",
    .norm = "ln_f",
    .before_attention = "ln_1",
    .attention = "attn",
    .before_mlp = "ln_2",
    .mlp = "mlp",
    .branch = {.qkv = "c_attn", .out = "c_proj", .up = "c_fc", .down = "c_proj"}};

#define JSON(...) #__VA_ARGS__

/* clang-format off */
const struct family families[] = {
    {"llama", "LlamaForCausalLM", "llama", &llama,
     JSON({"max_position_embeddings": 2048, "attention_bias": false, "mlp_bias": false}),
     .interleaves_gguf = true},
    {"mistral", "MistralForCausalLM", "llama", &llama,
     JSON({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}),
     .windows = ALL_WINDOWS, .interleaves_gguf = true},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", &llama,
     JSON({"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096,
           "use_sliding_window": false, "max_window_layers": 28}),
     .windows = LATE_WINDOWS, .biases_qkv = true},
    {"qwen3", "Qwen3ForCausalLM", "qwen3", &qwen3,
     JSON({"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128,
           "attention_bias": false, "sliding_window": 4096, "use_sliding_window": false,
           "max_window_layers": 28}),
     .windows = LATE_WINDOWS},
    {"smollm3", "SmolLM3ForCausalLM", "smollm3", &llama,
     JSON({"max_position_embeddings": 32768, "num_key_value_heads": 4, "rope_theta": 2e6,
           "attention_bias": false, "mlp_bias": false, "tie_word_embeddings": true,
           "use_sliding_window": false, "no_rope_layer_interval": 4, "pad_token_id": 128004}),
     .windows = WINDOWS_WITHOUT_ROPE, .interleaves_gguf = true},
    {"gemma3_text", "Gemma3ForCausalLM", "gemma3", &gemma3,
     JSON({"max_position_embeddings": 131072, "num_key_value_heads": 4, "head_dim": 256,
           "vocab_size": 262208, "num_attention_heads": 8, "rope_theta": 1e6,
           "rope_local_base_freq": 1e4, "query_pre_attn_scalar": 256, "attention_bias": false,
           "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
           "sliding_window": 4096, "sliding_window_pattern": 6, "pad_token_id": 0}),
     .windows = WINDOWS_IN_PATTERN, .offsets_norms = true},
    {"phi3", "Phi3ForCausalLM", "phi3", &phi3,
     JSON({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
           "rms_norm_eps": 1e-5, "pad_token_id": 32000}),
     .windows = ALL_WINDOWS, .has_partial_rope = true},
    {"gpt2", "GPT2LMHeadModel", "gpt2", &gpt2,
     JSON({"vocab_size": 50257, "n_positions": 1024, "n_layer": 12, "n_embd": 768, "n_head": 12,
           "activation_function": "gelu_new", "tie_word_embeddings": true,
           "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false}),
     .biases_qkv = true},
    {0}};
/* clang-format on */
