/* The key-value cache. What a layer appends counts only once the whole call has succeeded, so a
 * stack may run the layer in chunks, and again after an overflow. */
#include "layers/sequence/cache.h"

#include "layers/sequence/cache_store.h"
#include "layers/sequence/carry.h"
#include "layers/tree/tree.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(cache, NEAP_CACHE_OPTIONS)

/* One slot of a layer. A layer that runs twice in a call has two entries for each. */
struct entry {
    const neap_layer *layer;
    int slot;
    uint64_t call, key; /* of its latest use: the cache's change, and the layer's within that */
    struct cache_store store;
};

struct contents {
    struct entry *entries;
    size_t count;
    struct tracked length;
    int64_t batch;
};

struct neap_cache {
    struct resource resource;
    neap_layer *layer;
    struct contents now, before_sandbox;
    int64_t capacity;
    int64_t first_row; /* of the running call, in the global batch */
    struct tracked changes;
    bool is_running, is_sandboxed;
    bool has_user_steps; /* the running call has used neap_cache_append */
};

static void empty(struct contents *contents) {
    for (size_t i = 0; i < contents->count; i++)
        tensor_release(contents->entries[i].store.tensor);
    free(contents->entries);
    *contents = (struct contents){0};
}

static void destroy(struct resource *resource) {
    neap_cache *cache = CONTAINER_OF(resource, neap_cache, resource);
    empty(&cache->now);
    free(cache);
}

neap_cache *neap_cache_open_with(neap_layer *layer, const neap_cache_options *given) {
    neap_cache_options options;
    read_cache_options(neap_layer_context(layer), given, &options);
    if (layer && options.capacity < 0)
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "a cache's capacity cannot be negative, got %" PRId64, options.capacity);
    neap_ctx *ctx = layer_healthy_context(layer);
    neap_cache *cache = ctx ? host_allocate(ctx, 1, sizeof *cache) : NULL;
    if (cache) {
        *cache = (neap_cache){.layer = layer, .capacity = options.capacity};
        context_own(ctx, &cache->resource, destroy);
    }
    return cache;
}

static struct entry *add_entry(neap_ctx *ctx, struct contents *contents, struct entry entry) {
    struct entry *entries = host_grow(ctx, contents->entries, contents->count, sizeof entry);
    if (!entries)
        return NULL;
    contents->entries = entries;
    entries[contents->count] = entry;
    return &entries[contents->count++];
}

static void leave_sandbox(neap_ctx *ctx, const struct undo *undo) {
    neap_cache *cache = undo->subject;
    empty(&cache->now);
    cache->now = cache->before_sandbox;
    cache->is_sandboxed = false;
}

/* A sandbox works on other views of the same tensors. It runs no kernel, so their values stay. */
static bool enter_sandbox(neap_cache *cache) {
    neap_ctx *ctx = cache->layer->ctx;
    if (is_healthy(ctx))
        sandbox_add(ctx, (struct undo){.revert = leave_sandbox, .subject = cache});
    if (!is_healthy(ctx))
        return false;
    const struct contents real = cache->before_sandbox = cache->now;
    cache->now = (struct contents){.length = real.length, .batch = real.batch};
    cache->is_sandboxed = true;
    for (size_t i = 0; i < real.count && is_healthy(ctx); i++) {
        struct entry *entry = add_entry(ctx, &cache->now, real.entries[i]);
        if (entry)
            entry->store.tensor = tensor_hold(entry->store.tensor);
    }
    return is_healthy(ctx);
}

static bool begin_change(neap_cache *cache) {
    neap_ctx *ctx = cache->layer->ctx;
    if (cache->is_running)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "a cache cannot be called or changed during its own call");
    tracked_set(ctx, &cache->changes, tracked_get(ctx, &cache->changes) + 1);
    return !ctx->sandbox || cache->is_sandboxed || enter_sandbox(cache);
}

void neap_cache_clear(neap_cache *cache) {
    if (cache && begin_change(cache))
        empty(&cache->now);
}

int64_t neap_cache_length(const neap_cache *cache) {
    return cache ? tracked_get(cache->layer->ctx, &cache->now.length) : 0;
}

static neap_cache *running_cache(const neap_ctx *ctx) {
    return ctx && tree_of(ctx) ? tree_of(ctx)->cache : NULL;
}

bool is_cached_call(const neap_ctx *ctx) {
    return running_cache(ctx) != NULL;
}

int64_t neap_cache_position(const neap_ctx *ctx) {
    return ctx && ctx->frame->carry ? ctx->frame->carry->first
                                    : neap_cache_length(running_cache(ctx));
}

/* The chunks and the repeats of one layer call share its key, and no other call has it. */
static struct cache_store *find_store(neap_cache *cache, const neap_layer *layer, int slot) {
    const struct entry fresh = {
        layer, slot, (uint64_t)tracked_peek(&cache->changes), layer->ctx->frame->key.stream, {0}};
    for (size_t i = 0; i < cache->now.count; i++) {
        struct entry *entry = &cache->now.entries[i];
        if (entry->layer != layer || entry->slot != slot ||
            (entry->call == fresh.call && entry->key != fresh.key))
            continue;
        entry->call = fresh.call;
        entry->key = fresh.key;
        return &entry->store;
    }
    struct entry *added = add_entry(layer->ctx, &cache->now, fresh);
    return added ? &added->store : NULL;
}

static struct store_rows rows_of_chunk(const neap_cache *cache) {
    struct window window = cache->layer->ctx->frame->window;
    return (struct store_rows){window.first - cache->first_row, window.count, cache->now.batch};
}

neap_tensor cache_append(neap_layer *layer, int slot, neap_tensor x, int axis, int64_t reach) {
    neap_cache *cache = running_cache(layer->ctx);
    if (!cache)
        return x;
    struct call call = {.op = "cache_append", .ctx = layer->ctx};
    const struct tensor *steps = call_operand(&call, x);
    struct cache_store *store = call_begin(&call) ? find_store(cache, layer, slot) : NULL;
    struct appending how = {rows_of_chunk(cache), axis, reach, cache->capacity};
    return call_end(&call, store ? store_append(store, steps, how) : NULL);
}

neap_tensor neap_cache_append(neap_layer *self, int slot, neap_tensor x, int axis) {
    if (!self)
        return x;
    neap_cache *cache = running_cache(self->ctx);
    if (self->ctx->frame->carry)
        return carry_append(self->ctx->frame->carry, x, axis, INT64_MAX);
    if (cache)
        cache->has_user_steps = true;
    return cache_append(self, slot, x, axis, INT64_MAX);
}

void cache_check_window(const neap_layer *layer, neap_tensor x, neap_shape window) {
    const neap_cache *cache = running_cache(layer->ctx);
    if (cache && neap_cache_length(cache) > 0 && !cache->has_user_steps && window.rank == 1 &&
        window.dims[0] > 1 && neap_shape_of(x).dims[0] == layer->ctx->frame->window.count)
        fail(layer->ctx, NEAP_ERROR_ARGUMENT,
             "%s would see only the new steps of a cached call: join the earlier ones to its "
             "input with neap_cache_append",
             layer->type->name);
}

neap_tensor cache_recall(neap_layer *layer, int slot) {
    neap_cache *cache = running_cache(layer_healthy_context(layer));
    const struct cache_store *store = cache ? find_store(cache, layer, slot) : NULL;
    const struct tensor *held =
        store && store->is_settled ? store_recall(store, rows_of_chunk(cache)) : NULL;
    return held ? handle_of(held) : NEAP_NONE;
}

static bool check_input(const neap_cache *cache, neap_shape shape) {
    const neap_layer *layer = cache->layer;
    if (shape.rank < 2 || shape.dims[0] == 0)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_SHAPE,
                       "a cached call wants [batch, steps, ..] with a sequence or more, got %s",
                       SHAPE_TEXT(shape));
    if (neap_cache_length(cache) > 0 && shape.dims[0] != cache->now.batch)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_SHAPE,
                       "the cache holds a batch of %" PRId64 ", got %s: reorder or clear it first",
                       cache->now.batch, SHAPE_TEXT(shape));
    return true;
}

static bool call_unrecorded(neap_layer *layer, const neap_tensor *inputs, int input_count,
                            neap_tensor *outputs, int output_count) {
    int scope = scope_open(layer->ctx, false);
    bool succeeded = neap_call_many(layer, inputs, input_count, outputs, output_count) == NEAP_OK;
    struct tensor *results[NEAP_MAX_PORTS];
    int result_count = succeeded ? output_count : 0;
    for (int i = 0; i < result_count; i++)
        results[i] = resolve(outputs[i], "a cached call");
    scope_return(layer->ctx, scope, results, result_count);
    return succeeded;
}

neap_status neap_cache_call_many(neap_cache *cache, const neap_tensor *inputs, int input_count,
                                 neap_tensor *outputs, int output_count) {
    neap_layer *layer = cache ? cache->layer : NULL;
    neap_ctx *ctx = layer_healthy_context(layer);
    neap_shape shape = ctx && inputs && input_count > 0 ? neap_shape_of(inputs[0]) : NEAP_SCALAR;
    if (!cache || !ctx || !begin_change(cache) || !check_input(cache, shape))
        return neap_call_many(layer, inputs, input_count, outputs, output_count); /* which fails */
    if (neap_cache_length(cache) == 0)
        empty(&cache->now);
    cache->now.batch = shape.dims[0];
    cache->has_user_steps = false;

    /* The same window, counted in sequences, so that a chunk's tells its rows. */
    struct window outer_window = ctx->frame->window;
    neap_cache *outer_cache = tree_of(ctx)->cache;
    cache->first_row = (int64_t)window_offset(outer_window, cache->now.batch);
    ctx->frame->window = (struct window){cache->first_row, cache->now.batch};
    tree_of(ctx)->cache = cache;
    cache->is_running = true;
    bool succeeded = call_unrecorded(layer, inputs, input_count, outputs, output_count);
    cache->is_running = false;
    tree_of(ctx)->cache = outer_cache;
    ctx->frame->window = outer_window;

    for (size_t i = 0; i < cache->now.count; i++)
        store_settle(&cache->now.entries[i].store, succeeded);
    if (succeeded)
        tracked_set(ctx, &cache->now.length, neap_cache_length(cache) + shape.dims[1]);
    return neap_error(ctx);
}

neap_tensor neap_cache_call(neap_cache *cache, neap_tensor x) {
    neap_cache_call_many(cache, &x, 1, &x, 1);
    return x;
}

static void reorder(struct contents *contents, const struct tensor *given) {
    neap_ctx *ctx = given->ctx;
    if (given->shape.rank != 1 || given->count == 0)
        fail_op(ctx, NEAP_ERROR_SHAPE, "wants a vector of one row or more, got %s",
                SHAPE_TEXT(given->shape));
    require_indices(given, "rows");
    const struct tensor *rows = tensor_dense(given);
    for (size_t i = 0; i < contents->count && is_healthy(ctx); i++)
        store_reorder(&contents->entries[i].store, rows);
    contents->batch = given->count;
    if (!is_healthy(ctx))
        empty(contents);
}

neap_status neap_cache_reorder(neap_cache *cache, neap_tensor rows) {
    struct call call = {.op = "cache_reorder", .ctx = cache ? cache->layer->ctx : NULL};
    const struct tensor *indices = call_operand(&call, rows);
    if (!cache)
        fail(call.ctx, NEAP_ERROR_ARGUMENT, "the cache to reorder is NULL: it failed to open");
    else if (begin_change(cache) && call_begin(&call))
        reorder(&cache->now, indices);
    return call_end_status(&call);
}
