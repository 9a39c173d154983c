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

struct chunks chunks_plan(neap_independence independent, bool is_stepwise, int64_t chunk_rows,
                          const struct tensor *const *streams, int stream_count,
                          const struct tensor *const *sides, int side_count) {
    neap_shape shape = streams[0]->shape;
    for (int i = 0; i < stream_count && independent != NEAP_INDEPENDENT_NOTHING; i++) {
        neap_independence allowed = stream_allows(shape, streams[i]->shape);
        independent = weaker(independent, allowed);
        is_stepwise &= allowed == NEAP_INDEPENDENT_ROWS;
    }
    for (int i = 0; i < side_count; i++)
        independent = weaker(independent, side_allows(shape, sides[i]));
    if (independent == NEAP_INDEPENDENT_NOTHING || tree_of(streams[0]->ctx)->is_summarising)
        return ONE_CHUNK;
    if (is_stepwise && independent == NEAP_INDEPENDENT_EXAMPLES && shape.rank == 3 &&
        shape.dims[1] > chunk_rows) {
        int64_t each = (shape.dims[1] - 1) / chunk_rows + 1;
        return (struct chunks){independent, shape.dims[0] * each, chunk_rows, shape.dims[1], each};
    }

    int64_t rows = shape_span(shape, 0, shape.rank - 1);
    int64_t total = independent == NEAP_INDEPENDENT_ROWS ? rows : shape.dims[0];
    int64_t rows_each = rows / total, size = chunk_rows > rows_each ? chunk_rows / rows_each : 1;
    return size < total ? (struct chunks){independent, (total + size - 1) / size, size, total, 0}
                        : ONE_CHUNK;
}

static int64_t length_from(const struct chunks *chunks, int64_t first) {
    return chunks->total - first < chunks->size ? chunks->total - first : chunks->size;
}

struct tensor *chunk_of_side(const struct chunks *chunks, int64_t index, const struct tensor *x) {
    if (!x || chunks->count == 1 || x->shape.rank == 0)
        return tensor_view(x);
    struct tensor *whole = chunks->unit == NEAP_INDEPENDENT_ROWS ? tensor_rows(x) : tensor_view(x);
    if (!whole || whole->shape.dims[0] == 1)
        return whole;
    int64_t first = index * chunks->size;
    struct tensor *part = chunks->per_sequence
                              ? tensor_slice(whole, 0, index / chunks->per_sequence, 1)
                              : tensor_slice(whole, 0, first, length_from(chunks, first));
    tensor_release(whole);
    return part;
}

struct tensor *chunk_of(const struct chunks *chunks, int64_t index, const struct tensor *x) {
    struct tensor *examples = chunk_of_side(chunks, index, x);
    if (!examples || !chunks->per_sequence)
        return examples;
    int64_t first = chunk_first_step(chunks, index);
    struct tensor *part = tensor_slice(examples, 1, first, length_from(chunks, first));
    tensor_release(examples);
    return part;
}

struct window chunk_window(const struct chunks *chunks, int64_t index, struct window whole) {
    if (chunks->count == 1)
        return whole;
    int64_t each = chunks->per_sequence ? chunks->per_sequence : chunks->count;
    int64_t first = index % each * chunks->size;
    return window_part(whole, chunks->count / each * chunks->total,
                       index / each * chunks->total + first, length_from(chunks, first));
}
