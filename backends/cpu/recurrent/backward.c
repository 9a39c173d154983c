/* The backward pass of LSTM and GRU: the steps in reverse, which leave the gates' gradients in the
 * reserve, and then one product for each weight. */
#include "backends/cpu/recurrent/recurrent.h"

/* Gradients fade over a long sequence, and subnormal ones would slow products a hundredfold. */
VECTOR_INLINE reals unless_faded(reals gradient) {
    return zero_unless(~(absolute(gradient) < splat(BY_DTYPE(0x1p-80F, 0x1p-800))), gradient);
}

/* A vector of one row's units at one step, up to `count` of them. */
struct units {
    real *gates, *extra, *dc;
    const real *before;
    int64_t hidden, count;
};

VECTOR_INLINE reals gate(struct units at, int which) {
    return load_up_to(at.gates + which * at.hidden, at.count);
}

VECTOR_INLINE void set_gate(struct units at, int which, reals gradient) {
    store_up_to(at.gates + which * at.hidden, gradient, at.count);
}

/* These two return the part of h's gradient that does not pass through the recurrent weight. */
VECTOR_INLINE reals lstm_units(struct units at, reals dh) {
    reals i = gate(at, LSTM_I), f = gate(at, LSTM_F), g = gate(at, LSTM_G), o = gate(at, LSTM_O);
    reals before = load_up_to(at.extra, at.count);
    reals squashed = vector_tanh(multiply_add(f, before, i * g));
    reals dc =
        unless_faded(multiply_add(dh * o, 1 - squashed * squashed, load_up_to(at.dc, at.count)));
    set_gate(at, LSTM_I, dc * g * (i * (1 - i)));
    set_gate(at, LSTM_F, dc * before * (f * (1 - f)));
    set_gate(at, LSTM_G, dc * i * (1 - g * g));
    set_gate(at, LSTM_O, dh * squashed * (o * (1 - o)));
    store_up_to(at.dc, dc * f, at.count);
    return splat(0);
}

VECTOR_INLINE reals gru_units(struct units at, reals dh) {
    reals r = gate(at, GRU_R), z = gate(at, GRU_Z), n = gate(at, GRU_N);
    reals da = dh * (1 - z) * (1 - n * n);
    set_gate(at, GRU_R, da * load_up_to(at.extra, at.count) * (r * (1 - r)));
    set_gate(at, GRU_Z, dh * (load_up_to(at.before, at.count) - n) * (z * (1 - z)));
    set_gate(at, GRU_N, da * r);
    store_up_to(at.extra, da, at.count);
    return dh * z;
}

static void clear_gradients(const struct recurrent_args *args, real *gates, real *extra,
                            struct range range) {
    size_t bytes = (size_t)(range.end - range.first) * sizeof(real);
    for (int which = 0; which < gate_count(args->cell); which++)
        memset(gates + which * args->hidden + range.first, 0, bytes);
    memset(extra + range.first, 0, bytes);
}

static void apply_cells(const struct recurrent_args *args, int64_t step, struct range rows,
                        struct range range) {
    real *all_gates = gates_at(args, step), *extra = extra_at(args, step);
    const real *before = before_at(args, step);
    const real *dy = args->dy ? (const real *)args->dy + step * args->batch * args->hidden : NULL;
    real *dh = args->dh, *dc = args->dc;
    int64_t hidden = args->hidden, width = gate_width(args);
    for (int64_t row = rows.first; row < rows.end; row++) {
        real *gates = all_gates + row * width;
        if (is_padding(args, step, row)) {
            clear_gradients(args, gates, extra + row * hidden, range);
            continue;
        }
        for (int64_t unit = range.first; unit < range.end; unit += LANES) {
            int64_t i = row * hidden + unit, count = range.end - unit;
            struct units at = {gates + unit, extra + i, dc ? dc + i : NULL,
                               before + i,   hidden,    count};
            reals total = load_up_to(dh + i, count);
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
                               .task_reals = round_up(columns * gate_width(args), CACHE_LINE)};
}

static void pack_task(const void *recurrence, struct task task) {
    const struct recurrence *job = recurrence;
    const struct recurrent_args *args = job->args;
    struct range units = units_of(args, task);
    struct rows weight = {(real *)args->recurrent_weight + units.first, args->hidden};
    real *packed = job->scratch + task.index * job->task_reals;
    TUNED(copy_to_panels)
    (packed, gate_width(args), weight, gate_width(args), units.end - units.first);
}

/* Adds what passes through the recurrent weight, from the gates of the turn after. */
static void finish_dh(const struct recurrence *job, struct cells cells, int64_t share) {
    const struct recurrent_args *args = job->args;
    real *packed = job->scratch + share * job->task_reals;
    struct range units = units_in_share(job, share);
    int64_t width = gate_width(args), block = cached_columns(width);
    struct rows dgates = {gates_at(args, step_at(args, cells.turn + 1)), width};
    for (int64_t first = units.first; first < units.end; first += block) {
        struct rows dh = rows_from((struct rows){args->dh, args->hidden}, cells.rows.first, first);
        struct product product = {.m = cells.rows.end - cells.rows.first,
                                  .n = least(block, units.end - first),
                                  .k = width,
                                  .a = rows_from(dgates, cells.rows.first, 0),
                                  .b = {packed + (first - units.first) * width, TILE_COLUMNS},
                                  .b_in_panels = true,
                                  .start = dh,
                                  .out = dh};
        TUNED(multiply)(&product);
    }
}

/* The cells come after all the products, so that they read the reserve in long runs. */
static void step_cells(const struct recurrence *job, struct cells cells) {
    bool is_last = cells.turn + 1 == job->args->steps;
    for (int64_t share = cells.shares.first; !is_last && share < cells.shares.end; share++)
        finish_dh(job, cells, share);
    struct range units = {units_in_share(job, cells.shares.first).first,
                          units_in_share(job, cells.shares.end - 1).end};
    if (cells.turn >= 0)
        apply_cells(job->args, step_at(job->args, cells.turn), cells.rows, units);
}

static int64_t side_scratch(const struct device *device, struct side_gradients side) {
    size_t weight = side.weight.out ? ONCE(matmul_scratch)(device, &side.weight) : 0;
    size_t source = side.source.out ? ONCE(matmul_scratch)(device, &side.source) : 0;
    size_t bias = side.bias.out ? TUNED(reduce_scratch)(device, &side.bias) : 0;
    return most((int64_t)weight, most((int64_t)source, (int64_t)bias));
}

static void run_side(struct device *device, struct side_gradients side, void *scratch) {
    if (side.weight.out)
        ONCE(matmul)(device, &side.weight, scratch);
    if (side.source.out)
        ONCE(matmul)(device, &side.source, scratch);
    if (side.bias.out)
        TUNED(reduce)(device, &side.bias, scratch);
}

size_t TUNED(recurrent_backward_scratch)(const struct device *device,
                                         const struct recurrent_args *args) {
    struct recurrence job = plan(device, args);
    return (size_t)most(most(job.tasks * job.task_reals, TUNED(symbol_reals)(args)) *
                            (int64_t)sizeof(real),
                        most(side_scratch(device, side_gradients_of(args, false)),
                             side_scratch(device, side_gradients_of(args, true))));
}

void TUNED(recurrent_backward)(struct device *device, const struct recurrent_args *args,
                               void *scratch) {
    note_provider(device, OWN_KERNELS, NULL);
    struct recurrence job = plan(device, args);
    job.scratch = scratch;
    run_tasks(device, job.tasks, pack_task, &job);
    TUNED(take_turns)
    (device, (struct turns){&job, step_cells, args->steps - 1, args->steps + 1, -1});

    run_side(device, side_gradients_of(args, false), scratch);
    if (args->cell == CELL_GRU) {
        struct copy_args candidates = candidate_copy(args);
        ONCE(copy)(device, &candidates, NULL);
    }
    struct side_gradients inputs = side_gradients_of(args, true);
    struct symbols symbols = TUNED(find_symbols)(args, scratch);
    if (symbols.of_row) {
        TUNED(add_symbol_gradients)(device, args, symbols);
        inputs.weight.out = inputs.bias.out = NULL;
    }
    run_side(device, inputs, scratch);
}
