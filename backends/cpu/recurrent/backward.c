/* The backward pass of LSTM and GRU: the steps in reverse, which leave the gates' gradients in the
 * reserve, and then one product for each weight. */
#include "backends/cpu/recurrent/recurrent.h"

/* Gradients fade over a long sequence, and subnormal ones would slow products a hundredfold. */
VECTOR_INLINE floats unless_faded(floats gradient) {
    return zero_unless(~(absolute(gradient) < splat(0x1p-80F)), gradient);
}

/* A vector of one row's units at one step, up to `count` of them. */
struct units {
    float *gates, *extra, *dc;
    const float *before;
    int64_t hidden, count;
};

VECTOR_INLINE floats gate(struct units at, int which) {
    return load_up_to(at.gates + which * at.hidden, at.count);
}

VECTOR_INLINE void set_gate(struct units at, int which, floats gradient) {
    store_up_to(at.gates + which * at.hidden, gradient, at.count);
}

/* These two return the part of h's gradient that does not pass through the recurrent weight. */
VECTOR_INLINE floats lstm_units(struct units at, floats dh) {
    floats i = gate(at, LSTM_I), f = gate(at, LSTM_F), g = gate(at, LSTM_G), o = gate(at, LSTM_O);
    floats before = load_up_to(at.extra, at.count);
    floats squashed = vector_tanh(multiply_add(f, before, i * g));
    floats dc =
        unless_faded(multiply_add(dh * o, 1.0F - squashed * squashed, load_up_to(at.dc, at.count)));
    set_gate(at, LSTM_I, dc * g * (i * (1.0F - i)));
    set_gate(at, LSTM_F, dc * before * (f * (1.0F - f)));
    set_gate(at, LSTM_G, dc * i * (1.0F - g * g));
    set_gate(at, LSTM_O, dh * squashed * (o * (1.0F - o)));
    store_up_to(at.dc, dc * f, at.count);
    return splat(0);
}

VECTOR_INLINE floats gru_units(struct units at, floats dh) {
    floats r = gate(at, GRU_R), z = gate(at, GRU_Z), n = gate(at, GRU_N);
    floats da = dh * (1.0F - z) * (1.0F - n * n);
    set_gate(at, GRU_R, da * load_up_to(at.extra, at.count) * (r * (1.0F - r)));
    set_gate(at, GRU_Z, dh * (load_up_to(at.before, at.count) - n) * (z * (1.0F - z)));
    set_gate(at, GRU_N, da * r);
    store_up_to(at.extra, da, at.count);
    return dh * z;
}

static void clear_gradients(const struct recurrent_args *args, float *gates, float *extra,
                            struct range range) {
    size_t bytes = (size_t)(range.end - range.first) * sizeof(float);
    for (int which = 0; which < gate_count(args->cell); which++)
        memset(gates + which * args->hidden + range.first, 0, bytes);
    memset(extra + range.first, 0, bytes);
}

static void apply_cells(const struct recurrent_args *args, int64_t step, struct range range) {
    float *all_gates = gates_at(args, step), *extra = extra_at(args, step);
    const float *before = before_at(args, step);
    const float *dy = args->dy ? (const float *)args->dy + step * args->batch * args->hidden : NULL;
    float *dh = args->dh, *dc = args->dc;
    int64_t hidden = args->hidden, width = gate_width(args);
    for (int64_t row = 0; row < args->batch; row++) {
        float *gates = all_gates + row * width;
        if (is_padding(args, step, row)) {
            clear_gradients(args, gates, extra + row * hidden, range);
            continue;
        }
        for (int64_t unit = range.first; unit < range.end; unit += LANES) {
            int64_t i = row * hidden + unit, count = range.end - unit;
            struct units at = {gates + unit, extra + i, dc ? dc + i : NULL,
                               before + i,   hidden,    count};
            floats total = load_up_to(dh + i, count);
            total = unless_faded(dy ? total + load_up_to(dy + i, count) : total);
            store_up_to(dh + i, dc ? lstm_units(at, total) : gru_units(at, total), count);
        }
    }
}

static struct recurrence plan(const struct device *device, const struct recurrent_args *args) {
    int tasks = recurrence_tasks(device, args);
    int64_t columns = round_up(most_units(args, tasks), TILE_COLUMNS);
    return (struct recurrence){.args = args,
                               .tasks = tasks,
                               .task_floats = round_up(columns * gate_width(args), CACHE_LINE)};
}

static void pack_task(const void *recurrence, struct task task) {
    const struct recurrence *job = recurrence;
    const struct recurrent_args *args = job->args;
    struct range units = units_of(args, task);
    struct rows weight = {(float *)args->recurrent_weight + units.first, args->hidden};
    float *packed = job->scratch + task.index * job->task_floats;
    TUNED(copy_to_panels)
    (packed, gate_width(args), weight, gate_width(args), units.end - units.first);
}

/* Finishes dh with the gates of the turn after, which needed every task, and then does this one. */
static void step_task(const void *recurrence, struct task task) {
    const struct recurrence *job = recurrence;
    const struct recurrent_args *args = job->args;
    float *packed = job->scratch + task.index * job->task_floats;
    struct range units = units_of(args, task);
    int64_t width = gate_width(args), block = cached_columns(width);
    for (int64_t first = units.first; first < units.end; first += block) {
        struct range range = {first, least(units.end, first + block)};
        if (job->turn + 1 < args->steps) {
            struct rows dh = {(float *)args->dh + first, args->hidden};
            struct product product = {.m = args->batch,
                                      .n = range.end - first,
                                      .k = width,
                                      .a = {gates_at(args, step_at(args, job->turn + 1)), width},
                                      .b = {packed + (first - units.first) * width, TILE_COLUMNS},
                                      .b_in_panels = true,
                                      .start = dh,
                                      .out = dh};
            TUNED(multiply)(&product);
        }
        if (job->turn >= 0)
            apply_cells(args, step_at(args, job->turn), range);
    }
}

static int64_t side_scratch(const struct device *device, struct side_gradients side) {
    size_t weight = side.weight.out ? TUNED(matmul_scratch)(device, &side.weight) : 0;
    size_t source = side.source.out ? TUNED(matmul_scratch)(device, &side.source) : 0;
    size_t bias = side.bias.out ? TUNED(reduce_scratch)(device, &side.bias) : 0;
    return most((int64_t)weight, most((int64_t)source, (int64_t)bias));
}

static void run_side(struct device *device, struct side_gradients side, void *scratch) {
    if (side.weight.out)
        TUNED(matmul)(device, &side.weight, scratch);
    if (side.source.out)
        TUNED(matmul)(device, &side.source, scratch);
    if (side.bias.out)
        TUNED(reduce)(device, &side.bias, scratch);
}

size_t TUNED(recurrent_backward_scratch)(const struct device *device,
                                         const struct recurrent_args *args) {
    if (args->dtype != NEAP_F32)
        return 0;
    struct recurrence job = plan(device, args);
    return (size_t)most(most(job.tasks * job.task_floats, TUNED(symbol_floats)(args)) *
                            (int64_t)sizeof(float),
                        most(side_scratch(device, side_gradients_of(args, false)),
                             side_scratch(device, side_gradients_of(args, true))));
}

void TUNED(recurrent_backward)(struct device *device, const struct recurrent_args *args,
                               void *scratch) {
    if (args->dtype != NEAP_F32) {
        reference_recurrent_backward(device, args, scratch);
        return;
    }
    note_provider(device, OWN_KERNELS, NULL);
    struct recurrence job = plan(device, args);
    job.scratch = scratch;
    run_tasks(device, job.tasks, pack_task, &job);
    for (job.turn = args->steps - 1; job.turn >= -1; job.turn--)
        run_tasks(device, job.tasks, step_task, &job);

    run_side(device, side_gradients_of(args, false), scratch);
    if (args->cell == CELL_GRU) {
        struct copy_args candidates = candidate_copy(args);
        TUNED(copy)(device, &candidates, NULL);
    }
    struct side_gradients inputs = side_gradients_of(args, true);
    struct symbols symbols = TUNED(find_symbols)(args, scratch);
    if (symbols.of_row) {
        TUNED(add_symbol_gradients)(device, args, symbols);
        inputs.weight.out = inputs.bias.out = NULL;
    }
    run_side(device, inputs, scratch);
}
