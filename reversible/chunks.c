/* Chunks. */
#include "reversible/chunks.h"

#include "tensor/view.h"

/* Side inputs are per example, so rows may not be flattened. One that has no batch axis to cut
 * leaves the whole batch as the only safe chunk. */
static neap_independence given_sides(neap_shape shape, neap_independence independent,
                                     const struct tensor *const *sides, int side_count) {
    for (int i = 0; i < side_count; i++) {
        if (!sides[i] || sides[i]->shape.rank == 0)
            continue;
        int64_t batch = sides[i]->shape.dims[0];
        if (batch != 1 && batch != shape.dims[0])
            return NEAP_INDEPENDENT_NOTHING;
        if (independent == NEAP_INDEPENDENT_ROWS)
            independent = NEAP_INDEPENDENT_EXAMPLES;
    }
    return independent;
}

struct chunks chunks_plan(neap_shape shape, neap_independence independent, int64_t chunk_rows,
                          const struct tensor *const *sides, int side_count) {
    struct chunks whole = {.shape = shape, .count = 1};
    if (shape.rank < 2 || shape_count(shape) == 0)
        return whole;
    independent = given_sides(shape, independent, sides, side_count);
    int64_t rows = shape_span(shape, 0, shape.rank - 1);
    if (independent == NEAP_INDEPENDENT_NOTHING || rows <= chunk_rows)
        return whole;
    if (independent == NEAP_INDEPENDENT_ROWS)
        shape = NEAP_SHAPE(rows, shape_last(shape));
    int64_t rows_each = rows / shape.dims[0];
    int64_t size = chunk_rows > rows_each ? chunk_rows / rows_each : 1;
    return (struct chunks){shape, (shape.dims[0] + size - 1) / size, size};
}

struct chunk chunk_at(const struct chunks *chunks, int64_t index) {
    struct chunk chunk = {.shape = chunks->shape, .first = index * chunks->size};
    if (chunks->count == 1)
        return chunk;
    int64_t left = chunks->shape.dims[0] - chunk.first;
    chunk.shape.dims[0] = left < chunks->size ? left : chunks->size;
    chunk.first_element = chunk.first * shape_span(chunk.shape, 1, chunk.shape.rank);
    return chunk;
}

struct window chunk_window(const struct chunks *chunks, struct chunk chunk, struct window whole) {
    if (chunks->count == 1)
        return whole;
    return window_part(whole, chunks->shape.dims[0], chunk.first, chunk.shape.dims[0]);
}

struct tensor *chunk_of_flat(struct chunk chunk, const struct tensor *flat) {
    return tensor_reshape(tensor_slice(flat, 0, chunk.first_element, shape_count(chunk.shape)),
                          chunk.shape);
}

struct tensor *chunk_of_side(const struct chunks *chunks, struct chunk chunk,
                             const struct tensor *side) {
    bool is_shared =
        !side || chunks->count == 1 || side->shape.rank == 0 || side->shape.dims[0] == 1;
    return is_shared ? tensor_view(side) : tensor_slice(side, 0, chunk.first, chunk.shape.dims[0]);
}
