/* Chooses the examples of each batch. The order is computed, not stored, so that any batch can be
 * found at once from its number, and a billion windows cost no memory. */
#include "data/batcher.h"

#include "backends/kernels/math/philox.h"
#include "distributed/team.h"
#include "runtime/options.h"
#include "tensor/context.h"
#include "tensor/digest.h"
#include "tensor/random.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FEISTEL_ROUNDS = 6, LEAST_HALF_BITS = 3 };

/* Far past any real data or run, and small enough that no position overflows. */
#define MAX_POSITION (INT64_C(1) << 61)

struct neap_batcher {
    struct resource resource;
    neap_ctx *ctx;
    neap_batcher_options options;
    neap_key key;
    int64_t example_count, batch_size;
    int64_t window_length; /* 0 unless the examples are windows */
    int half_bits;         /* two halves of this many bits can number every example */
    int64_t batches_per_epoch, batch_count;

    int64_t next;
    int64_t epoch, size; /* of the current batch, which is next - 1 */
    int64_t *indices;
    int64_t first, whole_size; /* the latter is 0 without a batch, and `size` unless narrowed */
};

DEFINE_OPTIONS(batcher, NEAP_BATCHER_OPTIONS)

/* A Feistel network permutes the numbers of 2 * half_bits bits, whatever its round function.
 * Repeating it until the result is an example's number permutes those. */
static int64_t shuffled(const neap_batcher *batcher, int64_t epoch, int64_t place) {
    neap_key key = neap_fold_key(batcher->key, (uint64_t)epoch);
    int bits = batcher->half_bits;
    uint64_t mask = (UINT64_C(1) << bits) - 1, value = (uint64_t)place;
    do {
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            uint64_t high = value >> bits, low = value & mask;
            value = low << bits | ((high + random_word(key, round << 32 | low)) & mask);
        }
    } while (value >= (uint64_t)batcher->example_count);
    return (int64_t)value;
}

static int64_t divide_up(int64_t dividend, int64_t divisor) {
    return dividend / divisor + (dividend % divisor != 0);
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static bool check_arguments(neap_ctx *ctx, int64_t count, int64_t batch_size,
                            const neap_batcher_options *options) {
    if (count < 1)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a batcher wants 1 or more examples, got %" PRId64,
                    count);
    if (batch_size < 1)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a batcher wants batches of 1 or more, got %" PRId64,
                    batch_size);
    if (options->epochs < 0)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a batcher wants 0 or more epochs, got %" PRId64,
                    options->epochs);
    if ((unsigned)options->remainder > NEAP_REMAINDER_WRAP)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a batcher's .remainder cannot be %d",
                    (int)options->remainder);
    if (options->remainder == NEAP_REMAINDER_DROP && count < batch_size)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "NEAP_REMAINDER_DROP leaves no batch of %" PRId64 " from %" PRId64 " examples",
                    batch_size, count);
    if (count > MAX_POSITION || batch_size > MAX_POSITION ||
        (options->epochs != NEAP_ENDLESS && options->epochs > MAX_POSITION / count))
        return fail(ctx, NEAP_ERROR_OVERFLOW,
                    "a batcher deals out at most 2^61 examples in all, not %" PRId64
                    " epochs of %" PRId64 " in batches of %" PRId64,
                    options->epochs, count, batch_size);
    return true;
}

static void count_batches(neap_batcher *batcher) {
    int64_t count = batcher->example_count, size = batcher->batch_size;
    int64_t epochs = batcher->options.epochs;
    neap_remainder remainder = batcher->options.remainder;
    batcher->batches_per_epoch =
        remainder == NEAP_REMAINDER_DROP ? count / size : divide_up(count, size);
    if (epochs == NEAP_ENDLESS)
        batcher->batch_count = NEAP_ENDLESS;
    else if (remainder == NEAP_REMAINDER_WRAP)
        batcher->batch_count = divide_up(epochs * count, size);
    else
        batcher->batch_count = epochs * batcher->batches_per_epoch;
}

static void destroy_batcher(struct resource *resource) {
    neap_batcher *batcher = CONTAINER_OF(resource, neap_batcher, resource);
    free(batcher->indices);
    free(batcher);
}

static neap_batcher *new_batcher(neap_ctx *ctx, int64_t count, int64_t batch_size,
                                 const neap_batcher_options *options) {
    if (!check_arguments(ctx, count, batch_size, options))
        return NULL;
    if (options->remainder != NEAP_REMAINDER_WRAP)
        batch_size = smaller(batch_size, count);
    int64_t *indices = host_allocate(ctx, (size_t)batch_size, sizeof *indices);
    neap_batcher *batcher = indices ? host_allocate(ctx, 1, sizeof *batcher) : NULL;
    if (!batcher) {
        free(indices);
        return NULL;
    }
    *batcher = (neap_batcher){.ctx = ctx,
                              .options = *options,
                              .key = neap_fold_key(neap_make_key(ctx->seed), options->seed),
                              .example_count = count,
                              .batch_size = batch_size,
                              .half_bits = LEAST_HALF_BITS,
                              .indices = indices};
    while (INT64_C(1) << (2 * batcher->half_bits) < count)
        batcher->half_bits++;
    count_batches(batcher);
    context_own(ctx, &batcher->resource, destroy_batcher);
    return batcher;
}

neap_batcher *neap_examples_with(neap_ctx *ctx, int64_t count, int64_t batch_size,
                                 const neap_batcher_options *given) {
    neap_batcher_options options;
    if (!is_healthy(ctx) || !read_batcher_options(ctx, given, &options))
        return NULL;
    if (options.stride != 1) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "a batcher's .stride is only for neap_windows");
        return NULL;
    }
    return new_batcher(ctx, count, batch_size, &options);
}

neap_batcher *neap_windows_with(neap_ctx *ctx, int64_t token_count, int64_t length,
                                int64_t batch_size, const neap_batcher_options *given) {
    neap_batcher_options options;
    if (!is_healthy(ctx) || !read_batcher_options(ctx, given, &options))
        return NULL;
    if (length < 1 || length > token_count || options.stride < 1) {
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "%" PRId64 " tokens hold no window of length %" PRId64 " and stride %" PRId64,
             token_count, length, options.stride);
        return NULL;
    }
    int64_t count = (token_count - length) / options.stride + 1;
    neap_batcher *batcher = new_batcher(ctx, count, batch_size, &options);
    if (batcher)
        batcher->window_length = length;
    return batcher;
}

/* Positions count through all the epochs, laid end to end. */
struct positions {
    int64_t first, count;
};

static struct positions locate_batch(const neap_batcher *batcher, int64_t number) {
    int64_t count = batcher->example_count, size = batcher->batch_size;
    int64_t epochs = batcher->options.epochs;
    if (batcher->options.remainder == NEAP_REMAINDER_WRAP) {
        int64_t left = epochs == NEAP_ENDLESS ? size : epochs * count - number * size;
        return (struct positions){number * size, smaller(size, left)};
    }
    int64_t epoch = number / batcher->batches_per_epoch;
    int64_t place = number % batcher->batches_per_epoch * size;
    return (struct positions){epoch * count + place, smaller(size, count - place)};
}

int64_t batcher_size_at(const neap_batcher *batcher, int64_t number) {
    bool exists = number < batcher->batch_count && number <= MAX_POSITION / batcher->batch_size;
    return exists ? locate_batch(batcher, number).count : 0;
}

static int64_t example_at(const neap_batcher *batcher, int64_t position) {
    int64_t epoch = position / batcher->example_count, place = position % batcher->example_count;
    return batcher->options.shuffle ? shuffled(batcher, epoch, place) : place;
}

int64_t batcher_example(const neap_batcher *batcher, int64_t number, int64_t place) {
    return example_at(batcher, locate_batch(batcher, number).first + place);
}

bool neap_next_batch(neap_batcher *batcher) {
    if (!batcher || !is_healthy(batcher->ctx) || !may_cross(batcher->ctx, CROSSING_NEXT_BATCH))
        return false;
    batcher->size = batcher->whole_size = 0;
    if (batcher->next >= batcher->batch_count)
        return false;
    if (batcher->next > MAX_POSITION / batcher->batch_size)
        return fail(batcher->ctx, NEAP_ERROR_OVERFLOW,
                    "batch %" PRId64 " lies past the 2^61 examples that a batcher deals out",
                    batcher->next);
    struct positions positions = locate_batch(batcher, batcher->next++);
    for (int64_t i = 0; i < positions.count; i++)
        batcher->indices[i] = example_at(batcher, positions.first + i);
    batcher->epoch = positions.first / batcher->example_count;
    batcher->first = 0;
    batcher->size = batcher->whole_size = positions.count;
    return true;
}

void neap_seek_batch(neap_batcher *batcher, int64_t number) {
    if (!batcher || !is_healthy(batcher->ctx))
        return;
    if (number < 0) {
        fail(batcher->ctx, NEAP_ERROR_ARGUMENT, "there is no batch %" PRId64, number);
        return;
    }
    batcher->next = number;
    batcher->size = batcher->whole_size = 0;
}

void neap_narrow_batch(neap_batcher *batcher, int64_t first, int64_t count) {
    if (!batcher || !is_healthy(batcher->ctx))
        return;
    int64_t whole = batcher->whole_size;
    if (first < 0 || count < 0 || count > whole - first) {
        fail(batcher->ctx, NEAP_ERROR_ARGUMENT,
             "a batch of %" PRId64 " has no part of %" PRId64 " from example %" PRId64, whole,
             count, first);
        return;
    }
    batcher->first = first;
    batcher->size = count;
    if (has_peers(batcher->ctx)) {
        uint64_t hash = 0;
        for (int64_t i = 0; i < whole; i++)
            hash = hash_number(hash, (uint64_t)batcher->indices[i]);
        team_of(batcher->ctx)->batch_size = whole;
        team_of(batcher->ctx)->batch_hash = (int64_t)(hash >> 1);
    }
}

int64_t neap_batch_count(const neap_batcher *batcher) {
    return batcher ? batcher->batch_count : 0;
}

int64_t neap_batch_size(const neap_batcher *batcher) {
    return batcher ? batcher->size : 0;
}

int64_t neap_batch_number(const neap_batcher *batcher) {
    return batcher && batcher->whole_size ? batcher->next - 1 : -1;
}

int64_t neap_batch_epoch(const neap_batcher *batcher) {
    return batcher && batcher->whole_size ? batcher->epoch : -1;
}

struct batching batching_of(const neap_batcher *batcher) {
    if (!batcher)
        return (struct batching){0};
    return (struct batching){batcher->ctx,        batcher->options,       batcher->example_count,
                             batcher->batch_size, batcher->window_length, batcher->next,
                             batcher->first};
}

const int64_t *neap_batch_indices(const neap_batcher *batcher) {
    bool has_batch = neap_batch_size(batcher) && may_cross(batcher->ctx, CROSSING_FETCH);
    return has_batch ? batcher->indices + batcher->first : NULL;
}

bool check_batch_source(const neap_batcher *batcher, const char *call, neap_dtype dtype,
                        neap_shape example, const void *array) {
    neap_ctx *ctx = batcher->ctx;
    if (!may_cross(ctx, CROSSING_FETCH))
        return false;
    if (!batcher->size)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s has no current batch: call neap_next_batch",
                    call);
    if (!array)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s got NULL for its array", call);
    if (!neap_dtype_size(dtype))
        return fail(ctx, NEAP_ERROR_DTYPE, "%s got %d, which is no dtype", call, (int)dtype);
    if (example.rank == NEAP_MAX_RANK)
        return fail(ctx, NEAP_ERROR_SHAPE, "%s wants an example of at most %d axes", call,
                    NEAP_MAX_RANK - 1);
    return shape_check(ctx, example);
}

neap_tensor collect_batch(const neap_batcher *batcher, neap_dtype dtype, neap_shape example,
                          example_copier *copy, void *user) {
    neap_ctx *ctx = batcher->ctx;
    neap_shape shape = {example.rank + 1, {batcher->size}};
    memcpy(shape.dims + 1, example.dims, (size_t)example.rank * sizeof *example.dims);
    if (!shape_check(ctx, shape))
        return failed_handle(ctx);
    size_t bytes = (size_t)shape_count(example) * neap_dtype_size(dtype);
    char *rows = host_allocate(ctx, (size_t)batcher->size, bytes);
    if (!rows)
        return failed_handle(ctx);
    const int64_t *indices = batcher->indices + batcher->first;
    for (int64_t i = 0; i < batcher->size && !lacks_values(ctx) && is_healthy(ctx); i++)
        copy(user, indices[i], rows + (size_t)i * bytes, bytes);
    digest_bytes(ctx, indices, (size_t)batcher->size * sizeof *indices);
    struct digest *digest = tensor_context_of(ctx)->digest;
    tensor_context_of(ctx)->digest =
        NULL; /* the indices stand for the rows, which may not have been gathered */
    neap_tensor batch = neap_from_array(ctx, dtype, shape, rows);
    tensor_context_of(ctx)->digest = digest;
    free(rows);
    return batch;
}

struct spaced_array {
    const char *elements;
    size_t spacing; /* the bytes from one example's start to the next one's */
};

static void copy_from_array(void *user, int64_t example, void *to, size_t bytes) {
    const struct spaced_array *array = user;
    if (array->elements)
        memcpy(to, array->elements + (size_t)example * array->spacing, bytes);
}

static neap_tensor collect(const neap_batcher *batcher, neap_dtype dtype, neap_shape example,
                           const void *elements, int64_t spacing) {
    struct spaced_array array = {elements, (size_t)spacing * neap_dtype_size(dtype)};
    return collect_batch(batcher, dtype, example, copy_from_array, &array);
}

neap_tensor neap_batch(neap_batcher *batcher, neap_dtype dtype, neap_shape example,
                       const void *examples) {
    neap_ctx *ctx = batcher ? batcher->ctx : NULL;
    if (!batcher || !is_healthy(ctx) ||
        !check_batch_source(batcher, "neap_batch", dtype, example, examples))
        return failed_handle(ctx);
    if (batcher->window_length) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "neap_batch got windows, which need neap_batch_windows");
        return failed_handle(ctx);
    }
    return collect(batcher, dtype, example, examples, shape_count(example));
}

neap_tensor neap_batch_windows(neap_batcher *batcher, neap_dtype dtype, const void *tokens) {
    neap_ctx *ctx = batcher ? batcher->ctx : NULL;
    if (!batcher || !is_healthy(ctx))
        return failed_handle(ctx);
    if (!batcher->window_length) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "neap_batch_windows wants a batcher from neap_windows");
        return failed_handle(ctx);
    }
    neap_shape window = NEAP_SHAPE(batcher->window_length);
    if (!check_batch_source(batcher, "neap_batch_windows", dtype, window, tokens))
        return failed_handle(ctx);
    return collect(batcher, dtype, window, tokens, batcher->options.stride);
}
