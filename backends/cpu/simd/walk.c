/* Cuts a strided walk into tiles that fit the first-level cache. A tile is some lines, and a line
 * is a run along the walk's last axis. */
#include "backends/cpu/simd/walk.h"

#include "backends/cpu/simd/lines.h"

/* A tile that is transposed on its way has enough lines to use whole cache lines. */
enum { SMALL_TILE_BYTES = 1 << 12, TILE_BYTES = 1 << 14, CROSSED_BYTES = 256 };

/* A line that is this long in every operand is worth a loop of its own, and is read in place. */
enum { LONG_LINE_BYTES = 128, OPERANDS = 1 + MAX_INPUTS };

/* The output comes first. */
struct array {
    char *data;
    int64_t strides[NEAP_MAX_RANK];
    struct lines lines; /* of a tile */
    int original;       /* the first input that is the same as this one */
    bool is_one_run;    /* each line of a tile goes on where the one before ends */
    bool is_buffered;
    bool is_constant; /* along a line, so that its buffer has a vector for each */
};

struct tiling {
    const struct elementwise *job;
    int rank, count;
    int64_t dims[NEAP_MAX_RANK], steps[NEAP_MAX_RANK]; /* of the walk, and of a tile */
    int64_t tiles;
    struct lines buffer_lines;
    int64_t masks[MAX_INPUTS];
    bool is_crossed, goes_by_line;
    struct array arrays[OPERANDS];
};

static const int64_t whole_masks[MAX_INPUTS] = {-1, -1, -1, -1}, origin = 0;
static const struct block one_line = {.lines = 1,
                                      .out_starts = &origin,
                                      .starts = {&origin, &origin, &origin, &origin},
                                      .masks = whole_masks};

/* The axis along which an input is dense, if that is not the last. Otherwise the last. */
static int crossing_axis(const struct elementwise *job) {
    int last = job->walk->rank - 1;
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array && job->walk->dims[last] >= SHORT_LINE;
         i++) {
        const int64_t *strides = job->inputs[i].array->strides;
        for (int axis = 0; axis < last && strides[last] > 1; axis++)
            if (strides[axis] == 1)
                return axis;
    }
    return last;
}

/* A crossing axis moves next to the last, so that a tile has both. */
static void order_axes(int64_t to[NEAP_MAX_RANK], const int64_t from[NEAP_MAX_RANK], int crossing,
                       int last) {
    memcpy(to, from, NEAP_MAX_RANK * sizeof *to);
    for (int axis = crossing; axis < last; axis++)
        to[axis] = from[axis == last - 1 ? crossing : axis + 1];
}

static void add_array(struct tiling *tiling, struct operand operand, int crossing) {
    struct array *array = &tiling->arrays[tiling->count++];
    array->data = operand.array->data;
    array->lines.element_bytes = (int64_t)element_bytes(operand.dtype);
    order_axes(array->strides, operand.array->strides, crossing, tiling->rank - 1);
}

/* As much of `dim` as there is room for, in whole cache lines if it must be cut. */
static int64_t fitted(int64_t dim, int64_t room) {
    return dim <= room || room < CACHE_LINE ? least(dim, room) : room / CACHE_LINE * CACHE_LINE;
}

/* Then a tile is read before any of it is written, and a small one lets the two overlap. */
static bool skips_elements(const struct tiling *tiling) {
    bool skips = false;
    for (int i = 1; i < tiling->count; i++)
        skips |= tiling->arrays[i].strides[tiling->rank - 1] > 1;
    return skips;
}

/* Only the last axis and the tile's first may be cut. Returns the tile's lines. */
static int64_t choose_tile(struct tiling *tiling) {
    int last = tiling->rank - 1;
    int64_t widest_element = 1, long_line = 1;
    for (int i = 0; i < tiling->count; i++) {
        widest_element = most(widest_element, tiling->arrays[i].lines.element_bytes);
        long_line = most(long_line, LONG_LINE_BYTES / tiling->arrays[i].lines.element_bytes);
    }
    bool is_small = tiling->job->function && !tiling->is_crossed &&
                    (tiling->dims[last] < long_line || skips_elements(tiling));
    int64_t room = (is_small ? SMALL_TILE_BYTES : TILE_BYTES) / widest_element;
    int64_t least_lines =
        tiling->is_crossed ? least(tiling->dims[last - 1], CROSSED_BYTES / widest_element) : 1;
    tiling->steps[last] = fitted(tiling->dims[last], room / least_lines);
    room = least(room / tiling->steps[last], MOST_LINES);
    int64_t lines = 1;
    for (int axis = last - 1; axis >= (tiling->is_crossed ? last - 1 : 0); axis--) {
        lines *= tiling->steps[axis] = fitted(tiling->dims[axis], room / lines);
        if (tiling->steps[axis] < tiling->dims[axis])
            break;
    }
    tiling->goes_by_line =
        tiling->steps[last] >= long_line || tiling->steps[last] < tiling->dims[last];
    tiling->tiles = 1;
    for (int axis = 0; axis <= last; axis++)
        tiling->tiles *= divide_up(tiling->dims[axis], tiling->steps[axis]);
    return lines;
}

static void place_lines(const struct tiling *tiling, struct array *array) {
    int last = tiling->rank - 1;
    int64_t lines = 1;
    array->is_one_run = true;
    array->lines.stride = array->strides[last];
    array->lines.are_evenly_spaced = tiling->is_crossed;
    array->lines.starts[0] = 0;
    for (int axis = last - 1; axis >= 0; lines *= tiling->steps[axis--]) {
        array->is_one_run &=
            tiling->steps[axis] == 1 ||
            array->strides[axis] == lines * tiling->steps[last] * array->strides[last];
        for (int64_t step = 1, at = lines; step < tiling->steps[axis]; step++)
            for (int64_t line = 0; line < lines; line++)
                array->lines.starts[at++] = array->lines.starts[line] + step * array->strides[axis];
    }
    array->is_buffered = array->strides[last] != 1 || !(array->is_one_run || tiling->goes_by_line);
    array->is_constant = tiling->job->reads_masks && tiling->goes_by_line &&
                         array->strides[last] == 0 &&
                         tiling->steps[last] * array->lines.element_bytes >= (int64_t)sizeof(reals);
}

static int original_of(const struct tiling *tiling, int index) {
    const struct array *arrays = tiling->arrays;
    for (int i = 1; i < index; i++)
        if (arrays[i].lines.element_bytes == arrays[index].lines.element_bytes &&
            arrays[i].data == arrays[index].data &&
            memcmp(arrays[i].strides, arrays[index].strides,
                   (size_t)tiling->rank * sizeof(int64_t)) == 0)
            return i;
    return index;
}

static void plan_tiles(struct tiling *tiling, const struct elementwise *job) {
    tiling->job = job;
    tiling->rank = job->walk->rank;
    tiling->count = 0;
    int crossing = crossing_axis(job);
    tiling->is_crossed = crossing < tiling->rank - 1;
    order_axes(tiling->dims, job->walk->dims, crossing, tiling->rank - 1);
    for (int axis = 0; axis < NEAP_MAX_RANK; axis++)
        tiling->steps[axis] = 1;
    add_array(tiling, job->out, crossing);
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array; i++)
        add_array(tiling, job->inputs[i], crossing);
    int64_t lines = choose_tile(tiling);
    tiling->buffer_lines.element_bytes = 0;
    tiling->buffer_lines.stride = 1;
    tiling->buffer_lines.are_evenly_spaced = false;
    for (int64_t line = 0; line < lines; line++)
        tiling->buffer_lines.starts[line] = line * tiling->steps[tiling->rank - 1];
    for (int i = 0; i < tiling->count; i++) {
        tiling->arrays[i].original = original_of(tiling, i);
        if (tiling->arrays[i].original == i)
            place_lines(tiling, &tiling->arrays[i]);
        if (i > 0)
            tiling->masks[i - 1] = tiling->arrays[tiling->arrays[i].original].is_constant ? 0 : -1;
    }
}

/* An input that is broadcast is often in its buffer already. */
struct buffer {
    _Alignas(64) char bytes[TILE_BYTES];
    const char *source;
    int64_t lines, length;
};

static char *tile_of(const struct tiling *tiling, int index, const int64_t *corner) {
    const struct array *array = &tiling->arrays[index];
    int64_t offset = 0;
    for (int axis = 0; axis < tiling->rank; axis++)
        offset += corner[axis] * array->strides[axis];
    return array->data + offset * array->lines.element_bytes;
}

/* Where the function finds an input's tile. */
static char *stage(const struct tiling *tiling, int index, char *tile, int64_t lines,
                   int64_t length, struct buffer *buffer) {
    const struct array *array = &tiling->arrays[index];
    if (!array->is_buffered)
        return tile;
    length = array->is_constant ? (int64_t)sizeof(reals) / array->lines.element_bytes : length;
    if (buffer->source != tile || buffer->lines < lines || buffer->length < length) {
        int64_t joined = array->is_one_run && length == tiling->steps[tiling->rank - 1] ? lines : 1;
        ONCE(move_lines)
        (buffer->bytes, &tiling->buffer_lines, tile, &array->lines, lines / joined,
         length * joined);
        buffer->source = tile;
        buffer->lines = lines;
        buffer->length = length;
    }
    return buffer->bytes;
}

/* Where the function finds an array's lines. */
static const int64_t *starts_of(const struct tiling *tiling, int index) {
    const struct array *array = &tiling->arrays[index];
    return (array->is_buffered ? &tiling->buffer_lines : &array->lines)->starts;
}

static void run_tile(const struct tiling *tiling, const int64_t *corner, struct buffer *buffers) {
    int last = tiling->rank - 1;
    int64_t lines = 1, length = least(tiling->steps[last], tiling->dims[last] - corner[last]);
    for (int axis = 0; axis < last; axis++)
        lines *= least(tiling->steps[axis], tiling->dims[axis] - corner[axis]);
    const struct array *arrays = tiling->arrays;
    char *out = tile_of(tiling, 0, corner);
    if (!tiling->job->function) {
        ONCE(move_lines)
        (out, &arrays[0].lines, tile_of(tiling, 1, corner), &arrays[1].lines, lines, length);
        return;
    }
    struct block block = one_line;
    block.lines = tiling->goes_by_line ? lines : 1;
    block.count = tiling->goes_by_line ? length : lines * length;
    block.masks = tiling->masks;
    block.out = arrays[0].is_buffered ? buffers[0].bytes : out;
    block.out_starts = starts_of(tiling, 0);
    for (int i = 1; i < tiling->count; i++) {
        int original = arrays[i].original;
        block.starts[i - 1] = starts_of(tiling, original);
        block.inputs[i - 1] =
            original < i ? block.inputs[original - 1]
                         : stage(tiling, i, tile_of(tiling, i, corner), lines, length, buffers + i);
    }
    tiling->job->function(tiling->job->args, &block);
    if (arrays[0].is_buffered)
        ONCE(move_lines)(out, &arrays[0].lines, block.out, &tiling->buffer_lines, lines, length);
}

static void tiles_task(const void *job, struct task task) {
    const struct tiling *tiling = job;
    struct buffer buffers[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        buffers[i].source = NULL;
    struct range share = share_of(task, tiling->tiles, 1);
    int64_t corner[NEAP_MAX_RANK] = {0}, rest = share.first;
    for (int axis = tiling->rank - 1; rest > 0; axis--) {
        int64_t across = divide_up(tiling->dims[axis], tiling->steps[axis]);
        corner[axis] = rest % across * tiling->steps[axis];
        rest /= across;
    }
    for (int64_t tile = share.first; tile < share.end; tile++) {
        run_tile(tiling, corner, buffers);
        for (int axis = tiling->rank - 1;
             axis >= 0 && (corner[axis] += tiling->steps[axis]) >= tiling->dims[axis]; axis--)
            corner[axis] = 0;
    }
}

static bool is_dense(const struct elementwise *job) {
    bool is_one_run = job->walk->rank == 1 && job->out.array->strides[0] == 1;
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array; i++)
        is_one_run &= job->inputs[i].array->strides[0] == 1;
    return is_one_run;
}

static char *dense_at(struct operand operand, int64_t index) {
    return (char *)operand.array->data + index * (int64_t)element_bytes(operand.dtype);
}

VECTOR_INLINE void run_dense(const struct elementwise *job, struct range range) {
    struct block block = one_line;
    block.count = range.end - range.first;
    block.out = dense_at(job->out, range.first);
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array; i++)
        block.inputs[i] = dense_at(job->inputs[i], range.first);
    if (job->function)
        job->function(job->args, &block);
    else if (block.inputs[0])
        memmove(block.out, block.inputs[0], (size_t)block.count * element_bytes(job->out.dtype));
}

static void dense_task(const void *elementwise, struct task task) {
    const struct elementwise *job = elementwise;
    run_dense(job, share_of(task, job->walk->count, CACHE_LINE));
}

/* Dense bytes are done many at a time. */
static int count_tasks(const struct device *device, const struct elementwise *job) {
    bool is_in_bytes = element_bytes(job->out.dtype) == 1;
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array; i++)
        is_in_bytes &= element_bytes(job->inputs[i].dtype) == 1 &&
                       job->inputs[i].array->strides[job->walk->rank - 1] <= 1;
    return tasks_for(device, job->walk->count / (is_in_bytes ? 8 : 1), most(1, job->cost));
}

static void run_tiles(const struct device *device, const struct elementwise *job) {
    struct tiling tiling;
    plan_tiles(&tiling, job);
    run_tasks(device, count_tasks(device, job), tiles_task, &tiling);
}

void ONCE(walk_in_blocks)(const struct device *device, const struct elementwise *job) {
    /* Most small jobs are one dense block, and would spend longer on counting tasks than on it. */
    bool is_one_run = is_dense(job);
    if (is_one_run && job->walk->count <= SMALL_TILE_BYTES / (int64_t)sizeof(double))
        run_dense(job, (struct range){0, job->walk->count});
    else if (is_one_run)
        run_tasks(device, count_tasks(device, job), dense_task, job);
    else
        run_tiles(device, job);
}
