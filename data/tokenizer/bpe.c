/* Merges the pair with the lowest rank first, and of equal ones the leftmost, as `tokenizers` does.
 * A heap keeps a long word from taking quadratic time, and a cache spares most words the work. */
#include "data/tokenizer/bpe.h"

#include "io/text/utf8.h"
#include "neap/checkpoint.h"
#include "runtime/context.h"

#include <stdlib.h>

enum { CACHED_WORDS = 1 << 15, CACHED_BYTES = 22, CACHED_IDS = 10 };

/* Both tables are open-addressed, and a zeroed slot is empty. */
struct token_slot {
    uint32_t first, length; /* in `keys` */
    int32_t id;
};

struct merge_slot {
    uint64_t pair; /* plus one */
    uint32_t rank;
    int32_t id;
};

struct cached_word {
    uint8_t length, count;
    char bytes[CACHED_BYTES];
    int32_t ids[CACHED_IDS];
};

/* A list through the word. One that has been merged into its left neighbour has NO_TOKEN. */
struct symbol {
    int32_t id, before, after;
};

struct bpe {
    neap_ctx *ctx;
    bool is_byte_level, ignores_merges, fuses_unknown, has_fallback, can_cut;
    int32_t unknown, of_byte[BYTE_COUNT];
    struct bytes keys;
    struct token_slot *tokens;
    struct merge_slot *merges;
    size_t token_mask, merge_mask;
    uint8_t neighbours[BYTE_COUNT][BYTE_COUNT / 8]; /* bytes that stand side by side in a token */
    struct bytes symbols, heap;                     /* the heap has a rank above a position */
    struct cached_word cache[CACHED_WORDS];
};

static uint64_t hash_of(struct string text) {
    return neap_fingerprint(0, text.at, text.length);
}

static struct token_slot *token_slot(const struct bpe *bpe, struct string key) {
    for (size_t at = hash_of(key);; at++) {
        struct token_slot *slot = &bpe->tokens[at & bpe->token_mask];
        if (slot->length == 0 ||
            same_string(key, (struct string){bpe->keys.at + slot->first, slot->length}))
            return slot;
    }
}

static int32_t id_of(const struct bpe *bpe, struct string key) {
    const struct token_slot *slot = token_slot(bpe, key);
    return slot->length > 0 ? slot->id : NO_TOKEN;
}

static uint64_t pair_of(int32_t left, int32_t right) {
    return ((uint64_t)left << 32 | (uint32_t)right) + 1;
}

static struct merge_slot *merge_slot(const struct bpe *bpe, uint64_t pair) {
    for (size_t at = pair * UINT64_C(0x9E3779B97F4A7C15) >> 36;; at++) {
        struct merge_slot *slot = &bpe->merges[at & bpe->merge_mask];
        if (slot->pair == 0 || slot->pair == pair)
            return slot;
    }
}

/* Bytes that print stand for themselves, and the others take the characters from 256 on. */
static int byte_of_character(uint32_t code) {
    enum { LOW_COUNT = 33, MIDDLE_COUNT = 34, SOFT_HYPHEN = 0xAD };
    if (code < BYTE_COUNT)
        return code > ' ' && (code < 0x7F || code > 0xA0) && code != SOFT_HYPHEN ? (int)code : -1;
    code -= BYTE_COUNT;
    if (code < LOW_COUNT + MIDDLE_COUNT)
        return (int)(code < LOW_COUNT ? code : code - LOW_COUNT + 0x7F);
    return code == LOW_COUNT + MIDDLE_COUNT ? SOFT_HYPHEN : -1;
}

bool append_unmapped(neap_ctx *ctx, struct bytes *bytes, struct string token) {
    if (!bytes_reserve(ctx, bytes, token.length))
        return false;
    size_t end = bytes->length;
    for (size_t at = 0; at < token.length;) {
        uint32_t code = 0;
        at += (size_t)utf8_decode(token.at + at, token.length - at, &code);
        if (byte_of_character(code) < 0)
            return false;
        bytes->at[end++] = (char)byte_of_character(code);
    }
    bytes->length = end;
    return true;
}

int fallback_byte(struct string token) {
    if (token.length != strlen("<0x00>") || !starts_with(token, string_of("<0x")) ||
        strspn(token.at + 3, "0123456789ABCDEF") != 2 || token.at[5] != '>')
        return -1;
    return (int)strtol(token.at + 3, NULL, 16);
}

bool split_merge(const json_t *merge, struct string sides[2]) {
    struct string text = json_as_string(merge);
    size_t space = string_find(text, 0, string_of(" "));
    for (size_t i = 0; i < 2; i++)
        sides[i] = json_as_string(json_array_get(merge, i));
    if (space < text.length) {
        sides[0] = substring(text, 0, space);
        sides[1] = substring(text, space + 1, text.length);
    }
    return sides[0].length > 0 && sides[1].length > 0;
}

/* Puts a token's key after the others, and returns it. It is empty if no text gives that token. */
static struct string append_key(struct bpe *bpe, struct string token) {
    size_t first = bpe->keys.length;
    if (bpe->is_byte_level)
        append_unmapped(bpe->ctx, &bpe->keys, token);
    else
        bytes_append(bpe->ctx, &bpe->keys, token.at, token.length);
    return substring(string_in(&bpe->keys), first, bpe->keys.length);
}

static size_t mask_for(size_t count) {
    size_t slots = 2;
    while (slots < 2 * count)
        slots *= 2;
    return slots - 1;
}

static bool read_vocabulary(struct bpe *bpe, const struct document *file, json_t *vocabulary) {
    bpe->token_mask = mask_for(json_object_size(vocabulary));
    bpe->tokens = host_allocate(bpe->ctx, bpe->token_mask + 1, sizeof *bpe->tokens);
    const char *name;
    json_t *id;
    json_object_foreach(vocabulary, name, id) {
        if (!json_is_integer(id) || (uint64_t)json_integer_value(id) >= MOST_TOKENS)
            return FAIL_FILE(file, "the id of the token '%.80s' is not from 0 to %d", name,
                             MOST_TOKENS - 1);
        struct string key = append_key(bpe, string_of(name));
        if (!is_healthy(bpe->ctx))
            return false;
        struct token_slot slot = {(uint32_t)(bpe->keys.length - key.length), (uint32_t)key.length,
                                  (int32_t)json_integer_value(id)};
        *token_slot(bpe, key) = slot;
        int byte = !bpe->is_byte_level ? fallback_byte(key)
                   : key.length == 1   ? (uint8_t)*key.at
                                       : -1;
        if (byte >= 0)
            bpe->of_byte[byte] = slot.id;
        for (size_t i = 1; i < key.length; i++)
            bpe->neighbours[(uint8_t)key.at[i - 1]][(uint8_t)key.at[i] / 8] |= 1 << (key.at[i] & 7);
    }
    return is_healthy(bpe->ctx);
}

static bool read_merges(struct bpe *bpe, const struct document *file, const json_t *merges) {
    bpe->merge_mask = mask_for(json_array_size(merges));
    bpe->merges = host_allocate(bpe->ctx, bpe->merge_mask + 1, sizeof *bpe->merges);
    size_t end_of_keys = bpe->keys.length;
    for (size_t rank = 0; rank < json_array_size(merges) && is_healthy(bpe->ctx); rank++) {
        struct string sides[2];
        if (!split_merge(json_array_get(merges, rank), sides))
            return FAIL_FILE(file, "merge %zu is not two tokens", rank);
        int32_t left = id_of(bpe, append_key(bpe, sides[0]));
        int32_t right = id_of(bpe, append_key(bpe, sides[1]));
        int32_t both = id_of(bpe, substring(string_in(&bpe->keys), end_of_keys, bpe->keys.length));
        bpe->keys.length = end_of_keys;
        if (left != NO_TOKEN && right != NO_TOKEN && both != NO_TOKEN)
            *merge_slot(bpe, pair_of(left, right)) =
                (struct merge_slot){pair_of(left, right), (uint32_t)rank, both};
        else if (!bpe->is_byte_level)
            return FAIL_FILE(file, "the merge of '%.*s' and '%.*s' is not in the vocabulary",
                             SHOWN(sides[0]), SHOWN(sides[1]));
    }
    return is_healthy(bpe->ctx);
}

static bool check_model(const struct document *file, const json_t *model) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    struct string type = string_member(model, "type");
    if (type.length > 0 && !string_is(type, "BPE"))
        return FAIL_FILE(file, "has a %.*s model, and neap reads only BPE", SHOWN(type));
    for (int i = 0; i < COUNT_OF(affixes); i++)
        if (string_member(model, affixes[i]).length > 0)
            return FAIL_FILE(file, "has a %s, which neap cannot read", affixes[i]);
    if (json_number_value(member_of(model, "dropout")) > 0)
        return FAIL_FILE(file, "has a dropout, which neap cannot read");
    return (json_is_object(member_of(model, "vocab")) &&
            json_is_array(member_of(model, "merges"))) ||
           FAIL_FILE(file, "has no model with a vocab and merges");
}

struct bpe *bpe_read(const struct document *file, const json_t *model, bool is_byte_level) {
    struct bpe *bpe = check_model(file, model) ? host_allocate(file->ctx, 1, sizeof *bpe) : NULL;
    if (!bpe)
        return NULL;
    bpe->ctx = file->ctx;
    bpe->is_byte_level = is_byte_level;
    bpe->ignores_merges = flag_member(model, "ignore_merges", false);
    bpe->fuses_unknown = flag_member(model, "fuse_unk", false);
    bpe->can_cut = bpe->has_fallback = !is_byte_level && flag_member(model, "byte_fallback", false);
    for (int byte = 0; byte < BYTE_COUNT; byte++)
        bpe->of_byte[byte] = NO_TOKEN;
    json_t *vocabulary = member_of(model, "vocab");
    if (!read_vocabulary(bpe, file, vocabulary) ||
        !read_merges(bpe, file, member_of(model, "merges"))) {
        bpe_free(bpe);
        return NULL;
    }
    const json_t *unknown = member_of(vocabulary, string_member(model, "unk_token").at);
    bpe->unknown =
        unknown && member_of(model, "unk_token") ? (int32_t)json_integer_value(unknown) : NO_TOKEN;
    for (int byte = 0; byte < BYTE_COUNT; byte++) /* or unknown characters may be fused */
        bpe->can_cut &= bpe->of_byte[byte] != NO_TOKEN;
    return bpe;
}

void bpe_free(struct bpe *bpe) {
    if (!bpe)
        return;
    free(bpe->keys.at);
    free(bpe->tokens);
    free(bpe->merges);
    free(bpe->symbols.at);
    free(bpe->heap.at);
    free(bpe);
}

struct word {
    const struct bpe *bpe;
    struct symbol *symbols;
    uint64_t *heap;
    int32_t count;
    size_t waiting;
};

static void add_symbol(struct word *word, int32_t id) {
    word->symbols[word->count] = (struct symbol){id, word->count - 1, word->count + 1};
    word->count++;
}

static bool add_bytes(struct word *word, struct string text) {
    for (size_t i = 0; i < text.length; i++)
        if (word->bpe->of_byte[(uint8_t)text.at[i]] == NO_TOKEN)
            return false;
    for (size_t i = 0; i < text.length; i++)
        add_symbol(word, word->bpe->of_byte[(uint8_t)text.at[i]]);
    return true;
}

/* Without a token for the unknown, such a character is left out. */
static void add_characters(struct word *word, struct string text) {
    const struct bpe *bpe = word->bpe;
    bool follows_unknown = false;
    for (size_t at = 0, end; at < text.length; at = end) {
        for (end = at + 1;
             !bpe->is_byte_level && end < text.length && is_continuation(text.at[end]);)
            end++;
        struct string character = substring(text, at, end);
        int32_t id =
            bpe->is_byte_level ? bpe->of_byte[(uint8_t)text.at[at]] : id_of(bpe, character);
        bool is_known = id != NO_TOKEN || (bpe->has_fallback && add_bytes(word, character));
        if (id != NO_TOKEN)
            add_symbol(word, id);
        else if (!is_known && bpe->unknown != NO_TOKEN && !(follows_unknown && bpe->fuses_unknown))
            add_symbol(word, bpe->unknown);
        follows_unknown = !is_known;
    }
}

/* Of the symbol at that position and the next, or NULL. */
static const struct merge_slot *merge_at(const struct word *word, int32_t position) {
    if (position < 0 || word->symbols[position].id == NO_TOKEN ||
        word->symbols[position].after == word->count)
        return NULL;
    const struct symbol *left = &word->symbols[position];
    const struct merge_slot *slot =
        merge_slot(word->bpe, pair_of(left->id, word->symbols[left->after].id));
    return slot->pair ? slot : NULL;
}

static void offer(struct word *word, int32_t position) {
    const struct merge_slot *merge = merge_at(word, position);
    if (!merge)
        return;
    uint64_t entry = (uint64_t)merge->rank << 32 | (uint32_t)position;
    size_t place = word->waiting++;
    for (; place > 0 && word->heap[(place - 1) / 2] > entry; place = (place - 1) / 2)
        word->heap[place] = word->heap[(place - 1) / 2];
    word->heap[place] = entry;
}

static uint64_t take_lowest(struct word *word) {
    uint64_t *heap = word->heap, lowest = heap[0], last = heap[--word->waiting];
    size_t place = 0;
    for (size_t child = 1; child < word->waiting; place = child, child = 2 * child + 1) {
        child += child + 1 < word->waiting && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[place] = heap[child];
    }
    heap[place] = last;
    return lowest;
}

static bool merge_word(struct bpe *bpe, struct string text, struct bytes *ids) {
    /* Each merge takes one entry from the heap and adds at most two. */
    if (!bytes_reserve(bpe->ctx, &bpe->symbols, text.length * sizeof(struct symbol)) ||
        !bytes_reserve(bpe->ctx, &bpe->heap, 2 * text.length * sizeof(uint64_t)) ||
        !bytes_reserve(bpe->ctx, ids, text.length * sizeof(int32_t)))
        return false;
    struct word word = {bpe, (void *)bpe->symbols.at, (void *)bpe->heap.at, 0, 0};
    add_characters(&word, text);
    for (int32_t position = 0; position < word.count; position++)
        offer(&word, position);
    while (word.waiting > 0) {
        uint64_t entry = take_lowest(&word);
        int32_t position = (int32_t)(entry & INT32_MAX);
        const struct merge_slot *merge = merge_at(&word, position);
        if (!merge || merge->rank != entry >> 32)
            continue;
        struct symbol *left = &word.symbols[position], *right = &word.symbols[left->after];
        *left = (struct symbol){merge->id, left->before, right->after};
        right->id = NO_TOKEN;
        if (left->after < word.count)
            word.symbols[left->after].before = position;
        offer(&word, left->before);
        offer(&word, position);
    }
    for (int32_t at = 0; at < word.count; at = word.symbols[at].after)
        bytes_append(bpe->ctx, ids, &word.symbols[at].id, sizeof(int32_t));
    return true;
}

static bool encode_piece(struct bpe *bpe, struct string text, struct bytes *ids) {
    if (text.length > CACHED_BYTES)
        return merge_word(bpe, text, ids);
    struct cached_word *cached = &bpe->cache[hash_of(text) % CACHED_WORDS];
    if (same_string(text, (struct string){cached->bytes, cached->length}))
        return bytes_append(bpe->ctx, ids, cached->ids, cached->count * sizeof(int32_t));
    size_t first = count_ids(ids);
    if (!merge_word(bpe, text, ids))
        return false;
    if (count_ids(ids) - first <= CACHED_IDS) {
        cached->length = (uint8_t)text.length;
        cached->count = (uint8_t)(count_ids(ids) - first);
        memcpy(cached->bytes, text.at, text.length);
        memcpy(cached->ids, ids_in(ids) + first, cached->count * sizeof(int32_t));
    }
    return true;
}

/* With SentencePiece a whole text is one word. No merge joins bytes that no token has side by side,
 * so it is cut there into pieces that the cache can hold. */
bool bpe_encode(struct bpe *bpe, struct string word, struct bytes *ids) {
    int32_t whole = bpe->ignores_merges ? id_of(bpe, word) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return bytes_append(bpe->ctx, ids, &whole, sizeof whole);
    size_t first = 0;
    for (size_t at = 1; bpe->can_cut && at < word.length; at++) {
        uint8_t before = (uint8_t)word.at[at - 1], byte = (uint8_t)word.at[at];
        if (is_continuation(word.at[at]) || bpe->neighbours[before][byte / 8] >> byte % 8 & 1)
            continue;
        if (!encode_piece(bpe, substring(word, first, at), ids))
            return false;
        first = at;
    }
    return encode_piece(bpe, substring(word, first, word.length), ids);
}
