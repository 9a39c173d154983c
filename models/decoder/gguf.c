/* The names and layouts that GGUF gives a decoder's weights. */
#include "models/decoder/decoder.h"

#include <inttypes.h>
#include <stdlib.h>

/* One module. A block's has the number of its block after "blk." in GGUF. */
struct part {
    bool is_in_block;
    const char *owner, *name, *gguf_name;
};

enum { PART_COUNT = 20 };

struct parts {
    struct part at[PART_COUNT];
};

static struct parts parts_of(const struct part_names *names) {
    const neap_branch_names *branch = &names->branch;
    return (struct parts){{{false, names->body, names->tokens, "token_embd"},
                           {false, names->body, names->positions, "position_embd"},
                           {false, names->body, names->norm, "output_norm"},
                           {false, NULL, "lm_head", "output"},
                           {true, NULL, names->before_attention, "attn_norm"},
                           {true, NULL, names->after_attention, "post_attention_norm"},
                           {true, NULL, names->before_mlp, "ffn_norm"},
                           {true, NULL, names->after_mlp, "post_ffw_norm"},
                           {true, names->attention, branch->qkv, "attn_qkv"},
                           {true, names->attention, branch->q, "attn_q"},
                           {true, names->attention, branch->k, "attn_k"},
                           {true, names->attention, branch->v, "attn_v"},
                           {true, names->attention, branch->q_norm, "attn_q_norm"},
                           {true, names->attention, branch->k_norm, "attn_k_norm"},
                           {true, names->attention, branch->out, "attn_output"},
                           {true, names->mlp, branch->gate, "ffn_gate"},
                           {true, names->mlp, branch->up, "ffn_up"},
                           {true, names->mlp, branch->gate_up, "ffn_up"},
                           {true, names->mlp, branch->down, "ffn_down"}}};
}

struct translation {
    char name[256];
    struct gguf_place place;
};

static struct translation spell(const struct architecture *shape, const struct part *part,
                                long block, const char *leaf) {
    const struct family *family = shape->family;
    struct translation both = {0};
    char prefix[64] = "", gguf_prefix[32] = "";
    if (part->is_in_block) {
        (void)snprintf(prefix, sizeof prefix, "%s.%s.%ld.", family->names->body,
                       family->names->blocks, block);
        (void)snprintf(gguf_prefix, sizeof gguf_prefix, "blk.%ld.", block);
    }
    (void)snprintf(both.name, sizeof both.name, "%s%s%s%s%.7s", prefix,
                   part->owner ? part->owner : "", part->owner ? "." : "", part->name, leaf);
    (void)snprintf(both.place.name, sizeof both.place.name, "%s%.20s%.7s", gguf_prefix,
                   part->gguf_name, leaf);
    bool turns = strcmp(part->gguf_name, "attn_q") == 0 || strcmp(part->gguf_name, "attn_k") == 0;
    both.place.interleaved_rows = turns && family->interleaves_gguf ? shape->head_width : 0;
    both.place.excess = family->offsets_norms && strstr(part->gguf_name, "_norm") ? 1 : 0;
    return both;
}

/* From either name. False if no part has it. */
static bool translate(const struct architecture *shape, const char *name, bool is_gguf,
                      struct translation *both) {
    struct parts parts = parts_of(shape->family->names);
    const char *leaf = strrchr(name, '.');
    long block = strtol(name + strcspn(name, "0123456789"), NULL, 10);
    for (const struct part *part = parts.at; leaf && part->gguf_name; part++) {
        if (!part->name)
            continue;
        *both = spell(shape, part, block, leaf);
        if (strcmp(name, is_gguf ? both->place.name : both->name) == 0)
            return true;
    }
    return false;
}

bool find_gguf_place(const struct architecture *shape, const char *name, struct gguf_place *place) {
    struct translation both = {0};
    bool is_found = translate(shape, name, false, &both);
    *place = both.place;
    return is_found;
}

bool rename_gguf_entries(struct reader *file, const struct architecture *shape) {
    for (int64_t i = 0; i < file->header.entry_count; i++) {
        struct entry *entry = &file->header.entries[i];
        struct translation both;
        if (!translate(shape, entry->name, true, &both))
            continue;
        if (both.place.interleaved_rows && entry->shape.dims[0] % both.place.interleaved_rows != 0)
            return FAIL_FILE(&file->header, "%s is %s, which is no whole number of heads",
                             entry->name, SHAPE_TEXT(entry->shape));
        entry->interleaved_rows = both.place.interleaved_rows;
        entry->excess = both.place.excess;
        if (!reader_rename(file, entry, both.name))
            return false;
    }
    return reader_sort(file);
}

static void add_rope_tensor(struct reader *file, const char *name) {
    neap_ctx *ctx = file->header.ctx;
    const struct entry *entry = reader_find(file, name);
    if (!entry)
        return;
    int64_t count = shape_count(entry->shape);
    if (count > MOST_HEAD_WIDTH || entry->type->format)
        FAIL_FILE(&file->header, "%s is not a short vector of f32", name);
    else if (reader_fetch_in(file, entry, 0, count, NEAP_FORMAT_PLAIN))
        json_put(ctx, file->metadata, name, json_array());
    for (int64_t i = 0; i < count && is_healthy(ctx); i++) {
        float factor = ((const float *)file->piece)[i];
        json_add(ctx, member_of(file->metadata, name), json_real(isfinite(factor) ? factor : 0));
    }
}

json_t *config_from_gguf(struct reader *file) {
    for (int i = 0; i < COUNT_OF(rope_tensors); i++)
        add_rope_tensor(file, rope_tensors[i]);
    struct document metadata = {file->header.ctx, file->header.path, file->metadata};
    if (string_is(string_member(file->metadata, "general.type"), "adapter"))
        FAIL_FILE(&metadata, "is an adapter for llama.cpp, and no model");
    const struct entry *table = reader_find(file, "token_embd.weight");
    if (!table)
        FAIL_FILE(&metadata, "lacks token_embd.weight, and so is no language model");
    if (!is_healthy(metadata.ctx) || !table)
        return NULL;
    struct tensor_facts facts = {table->shape.dims[0], !reader_find(file, "output.weight"),
                                 reader_find(file, "blk.0.attn_output.bias") != NULL,
                                 reader_find(file, "blk.0.ffn_down.bias") != NULL};
    return config_from_metadata(&metadata, facts);
}
