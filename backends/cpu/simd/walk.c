/* Cuts a strided walk into dense blocks. A line is a run along the walk's last axis. */
#include "backends/cpu/simd/walk.h"

/* Blocks end with their line if it is at least LONG_LINE, as they can then be used in place. */
enum { BLOCK = 512, LONG_LINE = 64 };

struct buffer {
    _Alignas(64) char bytes[BLOCK * sizeof(double)];
};

struct position {
    int64_t index[NEAP_MAX_RANK];
};

static struct position position_of(const struct walk *walk, int64_t element) {
    struct position position = {{0}};
    for (int axis = walk->rank - 1; axis > 0; axis--) {
        position.index[axis] = element % walk->dims[axis];
        element /= walk->dims[axis];
    }
    position.index[0] = element;
    return position;
}

static int64_t left_in_line(const struct walk *walk, const struct position *position) {
    return walk->dims[walk->rank - 1] - position->index[walk->rank - 1];
}

static void next_line(const struct walk *walk, struct position *position) {
    position->index[walk->rank - 1] = 0;
    for (int axis = walk->rank - 2; axis >= 0 && ++position->index[axis] == walk->dims[axis];
         axis--)
        position->index[axis] = 0;
}

static char *address(const struct walk *walk, struct operand operand,
                     const struct position *position) {
    int64_t offset = 0;
    for (int axis = 0; axis < walk->rank; axis++)
        offset += position->index[axis] * operand.array->strides[axis];
    return (char *)operand.array->data + offset * (int64_t)element_bytes(operand.dtype);
}

/* Whether the `count` elements from `position` on are neighbours in memory. */
static bool is_dense(const struct walk *walk, struct operand operand,
                     const struct position *position, int64_t count) {
    int outermost = count <= left_in_line(walk, position) ? walk->rank - 1 : 0;
    int64_t stride = 1;
    for (int axis = walk->rank - 1; axis >= outermost; stride *= walk->dims[axis--])
        if (operand.array->strides[axis] != stride)
            return false;
    return true;
}

VECTOR_INLINE void move_line(neap_dtype dtype, char *restrict to, int64_t to_stride,
                             const char *restrict from, int64_t from_stride, int64_t count) {
    if (to_stride == 1 && from_stride == 0) { /* apart, so that it is vectorised */
        for (int64_t i = 0; i < count; i++)
            move_element(dtype, to, i, from, 0);
    } else {
        for (int64_t i = 0; i < count; i++)
            move_element(dtype, to, i * to_stride, from, i * from_stride);
    }
}

enum direction { INTO_BUFFER, OUT_OF_BUFFER };

static void move_block(const struct walk *walk, struct operand operand, struct position position,
                       int64_t count, char *buffer, enum direction direction) {
    int64_t stride = operand.array->strides[walk->rank - 1];
    for (; count > 0; next_line(walk, &position)) {
        int64_t length = least(count, left_in_line(walk, &position));
        char *line = address(walk, operand, &position);
        if (direction == INTO_BUFFER)
            WITH_CONSTANT_DTYPE(move_line, operand.dtype, buffer, 1, line, stride, length);
        else
            WITH_CONSTANT_DTYPE(move_line, operand.dtype, line, stride, buffer, 1, length);
        buffer += length * (int64_t)element_bytes(operand.dtype);
        count -= length;
    }
}

/* The first input that is the same as the index-th, perhaps that one itself. */
static int original_of(const struct elementwise *job, int index) {
    struct operand input = job->inputs[index];
    for (int i = 0; i < index; i++)
        if (job->inputs[i].dtype == input.dtype &&
            job->inputs[i].array->data == input.array->data &&
            memcmp(job->inputs[i].array->strides, input.array->strides,
                   (size_t)job->walk->rank * sizeof(int64_t)) == 0)
            return i;
    return index;
}

static void run_block(const struct elementwise *job, const struct position *position,
                      int64_t count) {
    const struct walk *walk = job->walk;
    struct buffer inputs[MAX_INPUTS], out;
    struct block block = {.count = count};
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array; i++) {
        int original = original_of(job, i);
        if (original < i) {
            block.inputs[i] = block.inputs[original];
        } else if (is_dense(walk, job->inputs[i], position, count)) {
            block.inputs[i] = address(walk, job->inputs[i], position);
        } else {
            move_block(walk, job->inputs[i], *position, count, inputs[i].bytes, INTO_BUFFER);
            block.inputs[i] = inputs[i].bytes;
        }
    }
    bool in_place = is_dense(walk, job->out, position, count);
    block.out = in_place ? address(walk, job->out, position) : out.bytes;
    job->function(job->args, &block);
    if (!in_place)
        move_block(walk, job->out, *position, count, out.bytes, OUT_OF_BUFFER);
}

static bool needs_no_buffer(const struct elementwise *job, const struct position *position,
                            int64_t count) {
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array; i++)
        if (!is_dense(job->walk, job->inputs[i], position, count))
            return false;
    return is_dense(job->walk, job->out, position, count);
}

static void walk_task(const void *elementwise, struct task task) {
    const struct elementwise *job = elementwise;
    const struct walk *walk = job->walk;
    struct range share = share_of(task, walk->count, CACHE_LINE);
    for (int64_t first = share.first, count; first < share.end; first += count) {
        struct position position = position_of(walk, first);
        count = share.end - first;
        if (walk->dims[walk->rank - 1] >= LONG_LINE)
            count = least(count, left_in_line(walk, &position));
        if (count > BLOCK && !needs_no_buffer(job, &position, count))
            count = BLOCK;
        run_block(job, &position, count);
    }
}

/* Most small jobs are one dense block, and would spend longer on finding that out than on it. */
static bool run_as_one_block(const struct elementwise *job) {
    struct block block = {.count = job->walk->count, .out = job->out.array->data};
    bool is_block = job->walk->rank == 1 && job->out.array->strides[0] == 1;
    for (int i = 0; i < MAX_INPUTS && job->inputs[i].array; i++) {
        block.inputs[i] = job->inputs[i].array->data;
        is_block &= job->inputs[i].array->strides[0] == 1;
    }
    if (is_block)
        job->function(job->args, &block);
    return is_block;
}

void TUNED(walk_in_blocks)(const struct device *device, const struct elementwise *job) {
    if (job->walk->count > BLOCK || !run_as_one_block(job))
        run_tasks(device, tasks_for(device, job->walk->count, 1), walk_task, job);
}
