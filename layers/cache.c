/* The key-value cache. What a layer appends counts only once the whole call has succeeded, so a
 * stack may run the layer in chunks, and again after an overflow. */
#include "layers/cache.h"

#include "layers/tree.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/options.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(cache, NEAP_CACHE_OPTIONS)

/* One slot of a layer. A layer that runs twice in a call has two entries for each. */
struct entry {
    const neap_layer *layer;
    int slot, axis;
    uint64_t call, key;     /* of its latest use: the cache's call, and the layer's within that */
    struct tensor *storage; /* dense, with room to spare along `axis`; or NULL */
    int64_t held, pending;  /* steps from earlier calls, and from the running one */
    bool is_settled;        /* a call that used it has succeeded */
};

struct neap_cache {
    struct resource resource;
    neap_layer *layer;
    struct entry *entries;
    size_t entry_count;
    int64_t capacity, length, batch;
    int64_t first_row; /* of the running call, in the global batch */
    uint64_t calls;
    bool is_running;
};

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static void empty(neap_cache *cache) {
    for (size_t i = 0; i < cache->entry_count; i++)
        tensor_release(cache->entries[i].storage);
    free(cache->entries);
    cache->entries = NULL;
    cache->entry_count = 0;
    cache->length = 0;
}

static void destroy(struct resource *resource) {
    neap_cache *cache = CONTAINER_OF(resource, neap_cache, resource);
    free(cache->entries);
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

static bool check_idle(const neap_cache *cache) {
    return !cache->is_running || fail(cache->layer->ctx, NEAP_ERROR_ARGUMENT,
                                      "a cache cannot be called or changed during its own call");
}

void neap_cache_clear(neap_cache *cache) {
    if (cache && check_idle(cache))
        empty(cache);
}

int64_t neap_cache_length(const neap_cache *cache) {
    return cache ? cache->length : 0;
}

static neap_cache *running_cache(const neap_ctx *ctx) {
    return ctx && ctx->tree ? ctx->tree->cache : NULL;
}

bool is_cached_call(const neap_ctx *ctx) {
    return running_cache(ctx) != NULL;
}

int64_t neap_cache_position(const neap_ctx *ctx) {
    return neap_cache_length(running_cache(ctx));
}

/* The chunks and the repeats of one layer call share its key, and no other call has it. */
static struct entry *find_entry(neap_cache *cache, const neap_layer *layer, int slot) {
    uint64_t key = layer->ctx->frame->key.stream;
    for (size_t i = 0; i < cache->entry_count; i++) {
        struct entry *entry = &cache->entries[i];
        if (entry->layer != layer || entry->slot != slot)
            continue;
        if (entry->call != cache->calls) {
            entry->call = cache->calls;
            entry->key = key;
        }
        if (entry->key == key)
            return entry;
    }
    struct entry *entries =
        host_grow(layer->ctx, cache->entries, cache->entry_count, sizeof *entries);
    if (!entries)
        return NULL;
    cache->entries = entries;
    entries[cache->entry_count] =
        (struct entry){.layer = layer, .slot = slot, .call = cache->calls, .key = key};
    return &entries[cache->entry_count++];
}

/* Some steps of the sequences that the running chunk has. */
static struct tensor *steps_of(const neap_cache *cache, const struct entry *entry, int64_t first,
                               int64_t count) {
    struct window window = cache->layer->ctx->frame->window;
    return tensor_slice(tensor_slice(entry->storage, entry->axis, first, count), 0,
                        window.first - cache->first_row, window.count);
}

static void replace_storage(struct entry *entry, struct tensor *storage) {
    tensor_release(entry->storage);
    entry->storage = tensor_adopt(storage);
}

/* Doubling keeps the copying to a constant amount per step. Steps beyond reach are left behind. */
static bool make_room(const neap_cache *cache, struct entry *entry, const struct tensor *x,
                      int64_t reach) {
    int axis = entry->axis;
    int64_t needed = entry->held + x->shape.dims[axis], kept = least(entry->held, reach);
    if (entry->storage && needed <= entry->storage->shape.dims[axis])
        return true;
    neap_shape shape = x->shape;
    shape.dims[0] = cache->batch;
    shape.dims[axis] = most(kept + most(kept, shape.dims[axis]), least(cache->capacity, reach));
    struct tensor *storage = tensor_new(x->ctx, x->dtype, shape);
    if (entry->storage)
        tensor_copy_into(tensor_slice(storage, axis, 0, kept),
                         tensor_slice(entry->storage, axis, entry->held - kept, kept));
    if (!is_healthy(x->ctx))
        return false;
    replace_storage(entry, storage);
    entry->held = kept;
    return true;
}

static bool check_addition(const neap_cache *cache, const struct entry *entry,
                           const struct tensor *x, int axis) {
    struct window window = x->ctx->frame->window;
    int64_t first = window.first - cache->first_row;
    if (axis == 0 || x->shape.dims[0] != window.count || first < 0 ||
        first + window.count > cache->batch)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants the call's batch of %" PRId64 " first and the steps on another axis, "
                       "got axis %d of %s",
                       window.count, axis, SHAPE_TEXT(x->shape));
    if (!entry->storage)
        return true;
    if (axis != entry->axis)
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "got axis %d for a slot that had axis %d", axis,
                       entry->axis);
    neap_shape shape = entry->storage->shape;
    shape.dims[0] = window.count;
    shape.dims[axis] = x->shape.dims[axis];
    return require_same_dtype(entry->storage, x) && require_shape(x, shape, "new steps");
}

static struct tensor *append(neap_cache *cache, const neap_layer *layer, int slot,
                             const struct tensor *x, int axis, int64_t reach) {
    struct entry *entry = find_entry(cache, layer, slot);
    if (!entry || !shape_axis(x->ctx, x->shape, &axis) || !check_addition(cache, entry, x, axis))
        return NULL;
    entry->axis = axis;
    if (!make_room(cache, entry, x, reach))
        return NULL;
    entry->pending = x->shape.dims[axis];
    tensor_copy_into(steps_of(cache, entry, entry->held, entry->pending), x);
    int64_t earlier = least(entry->held, reach);
    return steps_of(cache, entry, entry->held - earlier, earlier + entry->pending);
}

neap_tensor cache_append(neap_layer *layer, int slot, neap_tensor x, int axis, int64_t reach) {
    neap_cache *cache = running_cache(neap_layer_context(layer));
    if (!cache)
        return x;
    struct call call = {.op = "cache_append", .ctx = layer->ctx};
    const struct tensor *steps = call_operand(&call, x);
    return call_end(&call,
                    call_begin(&call) ? append(cache, layer, slot, steps, axis, reach) : NULL);
}

neap_tensor neap_cache_append(neap_layer *self, int slot, neap_tensor x, int axis) {
    return cache_append(self, slot, x, axis, INT64_MAX);
}

neap_tensor cache_recall(neap_layer *layer, int slot) {
    neap_cache *cache = running_cache(layer_healthy_context(layer));
    const struct entry *entry = cache ? find_entry(cache, layer, slot) : NULL;
    const struct tensor *held =
        entry && entry->is_settled ? steps_of(cache, entry, 0, entry->held) : NULL;
    return held ? handle_of(held) : NEAP_NONE;
}

static bool check_input(const neap_cache *cache, neap_shape shape) {
    const neap_layer *layer = cache->layer;
    if (shape.rank < 2 || shape.dims[0] == 0)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_SHAPE,
                       "a cached call wants [batch, steps, ..] with a sequence or more, got %s",
                       SHAPE_TEXT(shape));
    if (cache->length > 0 && shape.dims[0] != cache->batch)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_SHAPE,
                       "the cache holds a batch of %" PRId64 ", got %s: reorder or clear it first",
                       cache->batch, SHAPE_TEXT(shape));
    return true;
}

static void settle(neap_cache *cache, bool has_succeeded) {
    for (size_t i = 0; i < cache->entry_count; i++) {
        struct entry *entry = &cache->entries[i];
        if (has_succeeded) {
            entry->held += entry->pending;
            entry->is_settled = entry->storage != NULL;
        } else if (!entry->is_settled) {
            replace_storage(entry, NULL);
        }
        entry->pending = 0;
    }
}

neap_status neap_cache_call_many(neap_cache *cache, const neap_tensor *inputs, int input_count,
                                 neap_tensor *outputs, int output_count) {
    neap_layer *layer = cache ? cache->layer : NULL;
    neap_ctx *ctx = layer_healthy_context(layer);
    neap_shape shape = ctx && inputs && input_count > 0 ? neap_shape_of(inputs[0]) : NEAP_SCALAR;
    if (!ctx || !check_idle(cache) || !check_input(cache, shape)) /* this fails the outputs */
        return neap_call_many(layer, inputs, input_count, outputs, output_count);
    if (cache->length == 0)
        empty(cache);

    /* The same window, counted in sequences, so that a chunk's tells its rows. */
    struct window outer_window = ctx->frame->window;
    cache->batch = shape.dims[0];
    cache->first_row = (int64_t)window_offset(outer_window, cache->batch);
    ctx->frame->window = (struct window){cache->first_row, cache->batch};
    neap_cache *outer_cache = ctx->tree->cache;
    ctx->tree->cache = cache;
    cache->calls++;
    cache->is_running = true;

    int scope = scope_open(ctx, false);
    neap_status status = neap_call_many(layer, inputs, input_count, outputs, output_count);
    struct tensor *results[NEAP_MAX_PORTS];
    int result_count = status == NEAP_OK ? output_count : 0;
    for (int i = 0; i < result_count; i++)
        results[i] = resolve(outputs[i], "a cached call");
    scope_return(ctx, scope, results, result_count);

    cache->is_running = false;
    ctx->tree->cache = outer_cache;
    ctx->frame->window = outer_window;
    settle(cache, status == NEAP_OK);
    cache->length += status == NEAP_OK ? shape.dims[1] : 0;
    return status;
}

neap_tensor neap_cache_call(neap_cache *cache, neap_tensor x) {
    neap_cache_call_many(cache, &x, 1, &x, 1);
    return x;
}

static void reorder_entry(struct entry *entry, const struct tensor *rows) {
    const struct tensor *old = entry->storage;
    neap_shape shape = old->shape;
    shape.dims[0] = rows->count;
    struct tensor *storage = tensor_new(old->ctx, old->dtype, shape);
    if (storage && storage->count > 0)
        launch_gather(old->ctx, &(struct gather_args){.dtype = old->dtype,
                                                      .index_dtype = rows->dtype,
                                                      .whole_rows = true,
                                                      .outer = 1,
                                                      .size = old->shape.dims[0],
                                                      .picks = rows->count,
                                                      .inner = shape_span(shape, 1, shape.rank),
                                                      .indices = tensor_data(rows),
                                                      .table = tensor_data(old),
                                                      .picked = tensor_data(storage),
                                                      .fault = fault_target(old->ctx)});
    replace_storage(entry, storage);
}

static void reorder(neap_cache *cache, const struct tensor *given) {
    neap_ctx *ctx = given->ctx;
    if (given->shape.rank != 1 || given->count == 0)
        fail_op(ctx, NEAP_ERROR_SHAPE, "wants a vector of one row or more, got %s",
                SHAPE_TEXT(given->shape));
    require_indices(given, "rows");
    const struct tensor *rows = tensor_dense(given);
    for (size_t i = 0; i < cache->entry_count && is_healthy(ctx); i++)
        if (cache->entries[i].storage)
            reorder_entry(&cache->entries[i], rows);
    cache->batch = given->count;
    if (!is_healthy(ctx))
        empty(cache);
}

neap_status neap_cache_reorder(neap_cache *cache, neap_tensor rows) {
    struct call call = {.op = "cache_reorder", .ctx = cache ? cache->layer->ctx : NULL};
    const struct tensor *indices = call_operand(&call, rows);
    if (!cache)
        fail(call.ctx, NEAP_ERROR_ARGUMENT, "the cache to reorder is NULL: it failed to open");
    else if (check_idle(cache) && call_begin(&call))
        reorder(cache, indices);
    return call_end_status(&call);
}
