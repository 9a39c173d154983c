/* Chooses how a block is cut into chunks, and takes views of them. */
#include "reversible/engine/chunks.h"

#include "layers/tree/tree.h"
#include "tensor/view.h"

static neap_independence weaker(neap_independence a, neap_independence b) {
    return a < b ? a : b;
}

/* How finely a stream can be cut along with the first. */
static neap_independence stream_allows(neap_shape first, neap_shape other) {
    if (other.rank < 2 || other.dims[0] != first.dims[0] || shape_count(other) == 0)
        return NEAP_INDEPENDENT_NOTHING;
    bool has_same_rows =
        shape_equal(shape_leading(first, first.rank - 1), shape_leading(other, other.rank - 1));
    return has_same_rows ? NEAP_INDEPENDENT_ROWS : NEAP_INDEPENDENT_EXAMPLES;
}

/* Side inputs are per example or shared, so rows may not be flattened past them. */
static neap_independence side_allows(neap_shape first, const struct tensor *side) {
    if (!side || side->shape.rank == 0)
        return NEAP_INDEPENDENT_ROWS;
    int64_t batch = side->shape.dims[0];
    return batch == 1 || batch == first.dims[0] ? NEAP_INDEPENDENT_EXAMPLES
                                                : NEAP_INDEPENDENT_NOTHING;
}

struct chunks chunks_plan(neap_independence independent, int64_t chunk_rows,
                          const struct tensor *const *streams, int stream_count,
                          const struct tensor *const *sides, int side_count) {
    neap_shape shape = streams[0]->shape;
    for (int i = 0; i < stream_count && independent != NEAP_INDEPENDENT_NOTHING; i++)
        independent = weaker(independent, stream_allows(shape, streams[i]->shape));
    for (int i = 0; i < side_count; i++)
        independent = weaker(independent, side_allows(shape, sides[i]));
    if (independent == NEAP_INDEPENDENT_NOTHING || tree_of(streams[0]->ctx)->is_summarising)
        return ONE_CHUNK;
    int64_t rows = shape_span(shape, 0, shape.rank - 1);
    int64_t total = independent == NEAP_INDEPENDENT_ROWS ? rows : shape.dims[0];
    int64_t rows_each = rows / total, size = chunk_rows > rows_each ? chunk_rows / rows_each : 1;
    return size < total ? (struct chunks){independent, (total + size - 1) / size, size, total}
                        : ONE_CHUNK;
}

static int64_t length_of(const struct chunks *chunks, int64_t index) {
    int64_t left = chunks->total - index * chunks->size;
    return left < chunks->size ? left : chunks->size;
}

struct tensor *chunk_of(const struct chunks *chunks, int64_t index, const struct tensor *x) {
    if (!x || chunks->count == 1 || x->shape.rank == 0)
        return tensor_view(x);
    struct tensor *whole = chunks->unit == NEAP_INDEPENDENT_ROWS ? tensor_rows(x) : tensor_view(x);
    if (!whole || whole->shape.dims[0] == 1)
        return whole;
    struct tensor *part = tensor_slice(whole, 0, index * chunks->size, length_of(chunks, index));
    tensor_release(whole);
    return part;
}

struct window chunk_window(const struct chunks *chunks, int64_t index, struct window whole) {
    if (chunks->count == 1)
        return whole;
    return window_part(whole, chunks->total, index * chunks->size, length_of(chunks, index));
}
