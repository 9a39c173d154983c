/* The forward pass of LSTM and GRU: one product or one table for all inputs, then the steps.
 *
 * The packed weight has each vector of units' gates side by side, so that a block of the product
 * holds all that its units need, and is used while it is still in cache. */
#include "backends/cpu/recurrent/recurrent.h"

/* Past the limit, the result or its products would be subnormal and slow. */
VECTOR_INLINE reals sigmoid(reals x) {
    return 1 / (1 + exp_weight(smaller(splat(BY_DTYPE(50, 500)), -x)));
}

/* Where one row's step reads and writes, each from the first unit on. */
struct row_step {
    real *gates, *extra, *next_h, *next_c, *y;
    const real *inputs; /* a, which is in a table or in the place of the gates */
    const real *before, *bias;
    int64_t hidden;
};

static struct row_step row_step_of(const struct recurrent_args *args, int64_t turn) {
    int64_t step = step_at(args, turn), next = step_at(args, turn + 1);
    bool is_last = turn == args->steps - 1;
    return (struct row_step){
        .gates = gates_at(args, step),
        .extra = extra_at(args, step),
        .next_h = is_last ? args->h : before_at(args, next),
        .next_c = is_last || args->cell == CELL_GRU ? args->c : extra_at(args, next),
        .y = args->y ? (real *)args->y + step * args->batch * args->hidden : NULL,
        .before = before_at(args, step),
        .bias = args->recurrent_bias,
        .hidden = args->hidden};
}

static void skip_rows(struct row_step *at, int gates, int64_t rows) {
    int64_t units = rows * at->hidden;
    at->gates += gates * units;
    at->extra += units;
    at->before += units;
    at->next_h += units;
    at->next_c = at->next_c ? at->next_c + units : NULL;
    at->y = at->y ? at->y + units : NULL;
}

/* A vector of units, up to `count` of them, whose recurrent products are at `sums`. */
struct units {
    const real *sums;
    int64_t first, count, gate_stride;
};

VECTOR_INLINE reals from_state(const struct row_step *at, struct units units, int gate) {
    reals sum = load_up_to(units.sums + gate * units.gate_stride, units.count);
    return at->bias ? sum + load_up_to(at->bias + gate * at->hidden + units.first, units.count)
                    : sum;
}

VECTOR_INLINE reals from_input(const struct row_step *at, struct units units, int gate) {
    return load_up_to(at->inputs + gate * at->hidden + units.first, units.count);
}

VECTOR_INLINE reals from_both(const struct row_step *at, struct units units, int gate) {
    return from_input(at, units, gate) + from_state(at, units, gate);
}

VECTOR_INLINE void keep_gate(const struct row_step *at, struct units units, int gate, reals value) {
    store_up_to(at->gates + gate * at->hidden + units.first, value, units.count);
}

VECTOR_INLINE void give_h(const struct row_step *at, struct units units, reals h) {
    store_up_to(at->next_h + units.first, h, units.count);
    if (at->y)
        store_up_to(at->y + units.first, h, units.count);
}

/* A cell is two halves, each a loop of its own. One long chain of exponentials would leave the
 * processor waiting on it, unable to look ahead to the next vector. */
VECTOR_INLINE void lstm_gates(const struct row_step *at, struct units units) {
    reals i = sigmoid(from_both(at, units, LSTM_I)), f = sigmoid(from_both(at, units, LSTM_F));
    reals g = vector_tanh(from_both(at, units, LSTM_G));
    keep_gate(at, units, LSTM_I, i);
    keep_gate(at, units, LSTM_F, f);
    keep_gate(at, units, LSTM_G, g);
    store_up_to(at->next_c + units.first,
                multiply_add(f, load_up_to(at->extra + units.first, units.count), i * g),
                units.count);
}

VECTOR_INLINE void lstm_output(const struct row_step *at, struct units units) {
    reals o = sigmoid(from_both(at, units, LSTM_O));
    keep_gate(at, units, LSTM_O, o);
    give_h(at, units, o * vector_tanh(load_up_to(at->next_c + units.first, units.count)));
}

VECTOR_INLINE void gru_gates(const struct row_step *at, struct units units) {
    reals r = sigmoid(from_both(at, units, GRU_R)), b = from_state(at, units, GRU_N);
    keep_gate(at, units, GRU_N, multiply_add(r, b, from_input(at, units, GRU_N)));
    keep_gate(at, units, GRU_R, r);
    store_up_to(at->extra + units.first, b, units.count);
}

VECTOR_INLINE void gru_output(const struct row_step *at, struct units units) {
    reals z = sigmoid(from_both(at, units, GRU_Z));
    reals n = vector_tanh(load_up_to(at->gates + GRU_N * at->hidden + units.first, units.count));
    keep_gate(at, units, GRU_Z, z);
    keep_gate(at, units, GRU_N, n);
    give_h(at, units, multiply_add(z, load_up_to(at->before + units.first, units.count) - n, n));
}

static void pass_through(const struct row_step *at, struct range range) {
    size_t bytes = (size_t)(range.end - range.first) * sizeof(real);
    memcpy(at->next_h + range.first, at->before + range.first, bytes);
    if (at->next_c)
        memcpy(at->next_c + range.first, at->extra + range.first, bytes);
    if (at->y)
        memset(at->y + range.first, 0, bytes);
}

/* The recurrent products of a range of units, for some rows of the batch. */
struct sums {
    struct rows rows;
    int64_t gate_stride, vector_stride;
};

VECTOR_INLINE void along_row(void (*half)(const struct row_step *, struct units),
                             const struct row_step *at, struct range range, struct sums sums) {
    struct units units = {sums.rows.data, range.first, LANES, sums.gate_stride};
    for (; units.first + LANES <= range.end; units.first += LANES, units.sums += sums.vector_stride)
        half(at, units);
    units.count = range.end - units.first;
    if (units.count > 0)
        half(at, units);
}

static void apply_cells(const struct recurrence *job, struct cells cells, struct range range,
                        struct sums sums) {
    const struct recurrent_args *args = job->args;
    const int32_t *symbols = job->symbols.of_row;
    struct row_step at = row_step_of(args, cells.turn);
    skip_rows(&at, gate_count(args->cell), cells.rows.first);
    int64_t step = step_at(args, cells.turn);
    for (int64_t row = cells.rows.first; row < cells.rows.end; row++) {
        at.inputs = symbols
                        ? rows_from(job->symbols.table, symbols[step * args->batch + row], 0).data
                        : at.gates;
        if (is_padding(args, step, row)) {
            pass_through(&at, range);
        } else if (args->cell == CELL_LSTM) {
            along_row(lstm_gates, &at, range, sums);
            along_row(lstm_output, &at, range, sums);
        } else {
            along_row(gru_gates, &at, range, sums);
            along_row(gru_output, &at, range, sums);
        }
        skip_rows(&at, gate_count(args->cell), 1);
        sums.rows = rows_from(sums.rows, 1, 0);
    }
}

/* The units of one block of the product, whose columns are whole panels. */
static int64_t block_units(const struct recurrent_args *args) {
    return cached_columns(gate_width(args));
}

static int64_t packed_reals(const struct recurrent_args *args, int tasks) {
    int64_t columns = round_up(gate_count(args->cell) * most_units(args, tasks), TILE_COLUMNS);
    return round_up(columns * args->hidden, CACHE_LINE);
}

/* Of the sums of a block. */
static int64_t sum_columns(const struct recurrent_args *args, int tasks) {
    return gate_count(args->cell) * least(block_units(args), most_units(args, tasks));
}

static struct recurrence plan(const struct device *device, const struct recurrent_args *args) {
    int tasks = recurrence_tasks(device, args);
    return (struct recurrence){.args = args,
                               .tasks = tasks,
                               .task_reals =
                                   packed_reals(args, tasks) +
                                   round_up(args->batch * sum_columns(args, tasks), CACHE_LINE)};
}

static void pack_task(const void *recurrence, struct task task) {
    const struct recurrence *job = recurrence;
    const struct recurrent_args *args = job->args;
    struct rows weight = {(real *)args->recurrent_weight, args->hidden};
    real *packed = job->scratch + task.index * job->task_reals;
    struct range units = units_of(args, task);
    if (job->symbols.of_row)
        TUNED(tabulate_inputs)(args, job->symbols, units);
    for (int64_t first = units.first, column = 0; first < units.end; first += LANES) {
        int64_t count = least(LANES, units.end - first);
        for (int gate = 0; gate < gate_count(args->cell); gate++, column += LANES) {
            int64_t within = column % TILE_COLUMNS;
            struct rows to = {packed + (column - within) * args->hidden + within, TILE_COLUMNS};
            struct rows from = rows_from(weight, gate * args->hidden + first, 0);
            TUNED(transpose)(to, from, count, args->hidden);
            TUNED(pad_rows)(to, args->hidden, count);
        }
    }
}

static void step_share(const struct recurrence *job, struct cells cells, int64_t share) {
    const struct recurrent_args *args = job->args;
    real *packed = job->scratch + share * job->task_reals;
    struct rows before = {before_at(args, step_at(args, cells.turn)), args->hidden};
    struct rows sums = {packed + packed_reals(args, job->tasks), sum_columns(args, job->tasks)};
    struct range units = units_in_share(job, share);
    int64_t gates = gate_count(args->cell), block = block_units(args);
    for (int64_t first = units.first; first < units.end; first += block) {
        struct range range = {first, least(units.end, first + block)};
        struct product product = {
            .m = cells.rows.end - cells.rows.first,
            .n = gates * round_up(range.end - first, LANES),
            .k = args->hidden,
            .a = rows_from(before, cells.rows.first, 0),
            .b = {packed + (first - units.first) * gates * args->hidden, TILE_COLUMNS},
            .b_in_panels = true,
            .out = rows_from(sums, cells.rows.first, 0)};
        TUNED(multiply)(&product);
        apply_cells(job, cells, range, (struct sums){product.out, LANES, gates * LANES});
    }
}

static void step_cells(const struct recurrence *job, struct cells cells) {
    for (int64_t share = cells.shares.first; share < cells.shares.end; share++)
        step_share(job, cells, share);
}

static void run_steps(struct device *device, const struct recurrent_args *args,
                      struct symbols symbols, real *scratch) {
    struct recurrence job = plan(device, args);
    job.symbols = symbols;
    job.scratch = scratch + TUNED(symbol_reals)(args);
    run_tasks(device, job.tasks, pack_task, &job);
    TUNED(take_turns)(device, (struct turns){&job, step_cells, 0, args->steps, 1});
}

/* As when decoding, where packing the weight would take longer than using it. */
static bool is_one_thin_step(const struct recurrent_args *args) {
    return args->steps == 1 && args->batch <= TILE_ROWS;
}

static struct matmul_args thin_product(const struct recurrent_args *args, void *out) {
    return into_gates(args, args->batch, args->h, args->hidden, args->recurrent_weight, NULL, out);
}

static int64_t thin_reals(const struct recurrent_args *args) {
    return round_up(args->batch * gate_width(args), CACHE_LINE);
}

static void run_thin_step(struct device *device, const struct recurrent_args *args, real *scratch) {
    struct matmul_args product = thin_product(args, scratch);
    ONCE(matmul)(device, &product, scratch + thin_reals(args));
    apply_cells(&(struct recurrence){.args = args}, (struct cells){.rows = {0, args->batch}},
                (struct range){0, args->hidden},
                (struct sums){{scratch, gate_width(args)}, args->hidden, LANES});
}

static int64_t steps_scratch(const struct device *device, const struct recurrent_args *args) {
    if (is_one_thin_step(args)) {
        struct matmul_args product = thin_product(args, NULL);
        return thin_reals(args) * (int64_t)sizeof(real) +
               (int64_t)ONCE(matmul_scratch)(device, &product);
    }
    struct recurrence job = plan(device, args);
    return (TUNED(symbol_reals)(args) + job.tasks * job.task_reals) * (int64_t)sizeof(real);
}

size_t TUNED(recurrent_scratch)(const struct device *device, const struct recurrent_args *args) {
    struct matmul_args inputs = input_product(args);
    return (size_t)most(steps_scratch(device, args),
                        (int64_t)ONCE(matmul_scratch)(device, &inputs));
}

void TUNED(recurrent)(struct device *device, const struct recurrent_args *args, void *scratch) {
    note_provider(device, OWN_KERNELS, NULL);
    struct matmul_args inputs = input_product(args);
    struct symbols symbols = TUNED(find_symbols)(args, scratch);
    if (!symbols.of_row)
        ONCE(matmul)(device, &inputs, scratch);
    size_t state_bytes = (size_t)(args->batch * args->hidden) * sizeof(real);
    memcpy(before_at(args, step_at(args, 0)), args->h, state_bytes);
    if (args->cell == CELL_LSTM)
        memcpy(extra_at(args, step_at(args, 0)), args->c, state_bytes);
    if (is_one_thin_step(args))
        run_thin_step(device, args, scratch);
    else
        run_steps(device, args, symbols, scratch);
}
