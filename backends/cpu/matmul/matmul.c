/* Cuts a batch of matrix products into pieces for the threads, and picks who multiplies them. */
#include "backends/cpu/matmul/bf16_product.h"
#include "backends/cpu/matmul/blocked.h"
#include "backends/cpu/onednn/onednn.h"

#include "backends/cpu/matmul/matvec.h"
#include "neap/context.h"

/* Bringing in a column of b costs about as much as multiplying it by this many more rows, and
 * likewise for a row of a. If `a` is transposed, it is turned again for each block of b. */
enum { ROWS_PER_PACKING = 12, COLUMNS_PER_READING = 64, COLUMNS_PER_TURNING = 16 };

/* The most columns of b that one task packs at a time, and that all do together. */
enum { PACKED_COLUMNS = 256, PACKED_COLUMNS_IN_ALL = 4096 };

enum { MOST_BLOCK_TASKS = 8 }; /* for each worker */

/* Each sums in one order, however the product is cut. The last two share theirs. */
enum method { IN_BF16, MATVEC, DOTS, NARROW, BLOCKS };

/* Each product is cut into a grid of `down` by `across` pieces. */
struct partition {
    int tasks, workers, down, across;
    int64_t column_unit;
    int64_t packed_columns, scratch_floats; /* for each worker */
    enum method method;
    struct bf16_plan bf16;
};

static int64_t widest_piece(const struct partition *plan, const struct matmul_args *args,
                            int across) {
    return round_up(divide_up(args->n, across), plan->column_unit);
}

static int64_t cost_of_piece(const struct matmul_args *args, int64_t rows, int64_t columns) {
    int64_t reading = args->a.transposed ? COLUMNS_PER_TURNING * divide_up(columns, PACKED_COLUMNS)
                                         : COLUMNS_PER_READING;
    return (rows + ROWS_PER_PACKING) * (columns + reading);
}

static void choose_grid(struct partition *plan, const struct matmul_args *args, int tasks) {
    /* A few products are all cut alike, so that their pieces divide evenly among the tasks. */
    int pieces = 1;
    while (args->batches < 8 * (int64_t)tasks && args->batches * pieces % tasks != 0)
        pieces++;
    int64_t best = INT64_MAX;
    for (int down = pieces; down >= 1; down--) {
        int64_t cost =
            cost_of_piece(args, divide_up(args->m, down), widest_piece(plan, args, pieces / down));
        cost += pieces % down != 0 ? cost / 4 : 0; /* it would leave a thread idle */
        if (cost < best) {
            best = cost;
            plan->down = down;
            plan->across = pieces / down;
        }
    }
}

static enum method method_for(const struct matmul_args *args) {
    if (args->precision == NEAP_PRECISION_BF16)
        return IN_BF16;
    if (suits_matvec(args))
        return MATVEC;
    bool has_few_dots = are_dense_for_dots(args->a, args->b) ? least(args->m, args->n) < FEW_DOTS
                                                             : most(args->m, args->n) <= FEW_DOTS;
    if (has_few_dots && !args->b_is_weight && args->k >= CHAINED_LANES)
        return DOTS;
    int64_t lanes = (int64_t)(sizeof(floats) / element_bytes(args->dtype));
    /* With more columns than depth, turning the result takes longer than it saves. */
    bool is_narrow = 2 * args->n <= lanes && args->n <= args->k && args->m >= 2 * lanes;
    return is_narrow && !args->b_format ? NARROW : BLOCKS;
}

static int64_t packing_room(const struct partition *plan, const struct matmul_args *args) {
    return least(args->dtype == NEAP_F32 ? PACKED_COLUMNS : PACKED_COLUMNS / 2,
                 round_up(PACKED_COLUMNS_IN_ALL / plan->workers, TILE_COLUMNS));
}

static void plan_packing(struct partition *plan, const struct matmul_args *args, int64_t columns) {
    plan->packed_columns = round_up(columns, TILE_COLUMNS);
    plan->scratch_floats =
        IN_DTYPE(args, blocked_bytes)(args, plan->packed_columns) / (int64_t)sizeof(float);
}

static void plan_blocks(struct partition *plan, const struct matmul_args *args) {
    /* A block is packed and meets all of `a` anyway, so it may as well be a task. */
    int64_t room = packing_room(plan, args), widest = widest_piece(plan, args, plan->across);
    int64_t blocks = divide_up(widest, room);
    if (plan->workers > 1 && (widest % room == 0 || blocks > MOST_BLOCK_TASKS))
        plan->across *= (int)least(blocks, MOST_BLOCK_TASKS);
    plan_packing(plan, args, divide_up(widest, blocks));
}

static void plan_narrow(struct partition *plan, const struct matmul_args *args) {
    struct matmul_args turned = *args;
    turned.a = transposed(args->b);
    plan_packing(plan, &turned, least(packing_room(plan, args), divide_up(args->m, plan->down)));
}

/* In elements of a simple loop. With a short side, the time goes into moving the operands. */
static int64_t cost_of_product(const struct matmul_args *args) {
    int64_t outputs = (args->m + ROWS_PER_PACKING) * round_up(args->n, LANES);
    return outputs * (product_cost(args->k) + args->accumulate) + args->m * args->k;
}

static struct partition make_plan(const struct device *device, const struct matmul_args *args) {
    int64_t cost = args->batches * cost_of_product(args);
    struct partition plan = {
        .method = method_for(args),
        .workers = few_tasks_for(device, cost, 1),
        .down = 1,
        .across = 1,
        .column_unit = args->precision == NEAP_PRECISION_BF16 ? TILE_COLUMNS : TILE_COLUMNS / 2};
    plan.tasks = plan.workers;
    if (plan.method == MATVEC) {
        plan.across = plan.tasks;
        return plan;
    }
    choose_grid(&plan, args, plan.workers);
    if (plan.method == IN_BF16) {
        plan.bf16 = TUNED(plan_bf16)(device, args, divide_up(args->m, plan.down),
                                     least(args->n, widest_piece(&plan, args, plan.across)));
        plan.scratch_floats =
            plan.bf16.scratch_floats + (args->b_format ? widened_floats(&plan.bf16) : 0);
        return plan;
    }
    if (plan.method != DOTS)
        (plan.method == NARROW ? plan_narrow : plan_blocks)(&plan, args);
    plan.tasks = (int)least(args->batches * plan.down * plan.across, tasks_for(device, cost, 1));
    return plan;
}

size_t TUNED(matmul_scratch)(const struct device *device, const struct matmul_args *args) {
    struct partition plan = make_plan(device, args);
    return (size_t)(plan.workers * plan.scratch_floats) * sizeof(float);
}

static struct matrix part_of(struct matrix matrix, neap_dtype dtype, int64_t batch, int64_t row,
                             int64_t column) {
    int64_t offset = batch * matrix.batch_stride + offset_in(&matrix, row, column);
    matrix.data = (const char *)matrix.data + offset * (int64_t)element_bytes(dtype);
    return matrix;
}

static struct piece piece_of(const struct matmul_args *args, int64_t batch, struct range rows,
                             struct range columns) {
    int64_t bytes = (int64_t)element_bytes(args->dtype);
    int64_t first = (batch * args->m + rows.first) * args->n + columns.first;
    return (struct piece){
        .m = rows.end - rows.first,
        .n = columns.end - columns.first,
        .k = args->k,
        .a = part_of(args->a, args->dtype, batch, rows.first, 0),
        .b = args->b_format ? args->b : part_of(args->b, args->dtype, batch, 0, columns.first),
        .b_format = args->b_format,
        .b_first = args->b_format ? offset_in(&args->b, 0, columns.first) : 0,
        .bias = args->bias ? (const char *)args->bias + columns.first * bytes : NULL,
        .accumulate = args->accumulate,
        .out = (char *)args->out + first * bytes,
        .out_stride = args->n,
    };
}

/* Returns why it failed, or NULL. */
static const char *multiply_piece(const struct matmul_args *args, const struct partition *plan,
                                  const struct piece *piece, float *scratch) {
    int64_t columns = plan->packed_columns;
    switch (plan->method) {
    case IN_BF16: return TUNED(multiply_bf16)(&plan->bf16, piece, scratch);
    case MATVEC: TUNED(matvec)(piece); break;
    case DOTS: IN_DTYPE(args, multiply_by_dots)(piece, columns, scratch); break;
    case NARROW: IN_DTYPE(args, multiply_narrow)(piece, columns, scratch); break;
    case BLOCKS: IN_DTYPE(args, blocked)(piece, columns, scratch); break;
    }
    return NULL;
}

struct matmul {
    const struct device *device;
    const struct matmul_args *args;
    struct partition plan;
    float *scratch;
    const char **failures; /* one for each task */
};

static void matmul_task(const void *matmul, struct task task) {
    const struct matmul *job = matmul;
    const struct matmul_args *args = job->args;
    struct partition plan = job->plan;
    int pieces = plan.down * plan.across;
    const char *failure = NULL;
    struct range share = share_of(task, args->batches * pieces, 1);
    for (int64_t n = share.first; n < share.end && !failure; n++) {
        int index = (int)(n % pieces);
        struct range rows = share_of((struct task){index / plan.across, plan.down}, args->m, 1);
        struct range columns =
            share_of((struct task){index % plan.across, plan.across}, args->n, plan.column_unit);
        if (rows.first == rows.end || columns.first == columns.end)
            continue;
        struct piece piece = piece_of(args, n / pieces, rows, columns);
        failure = multiply_piece(
            args, &plan, &piece,
            own_scratch(job->device, job->scratch, plan.scratch_floats * (int64_t)sizeof(float)));
    }
    job->failures[task.index] = failure;
}

static void note_plan(struct device *device, const struct matmul_args *args,
                      const struct partition *plan) {
    if (plan->method != IN_BF16)
        note_provider(device, OWN_KERNELS, NULL);
    else if (plan->bf16.primitive)
        note_provider(device, "oneDNN in bf16", NULL);
    else if (device->fast_precisions & NEAP_BIT(NEAP_PRECISION_BF16))
        note_provider(device, OWN_KERNELS, "bf16 instructions: the product is too small for them");
    else
        note_provider(device, OWN_KERNELS,
                      HAVE_ONEDNN ? "bf16 instructions: oneDNN finds none here" : LACKS_ONEDNN);
}

void TUNED(matmul)(struct device *device, const struct matmul_args *args, void *scratch) {
    const char *failures[NEAP_MAX_THREADS];
    struct matmul job = {device, args, make_plan(device, args), scratch, failures};
    note_plan(device, args, &job.plan);
    run_tasks(device, job.plan.tasks, matmul_task, &job);
    for (int task = 0; task < job.plan.tasks; task++)
        if (failures[task])
            (void)snprintf(device->failure, sizeof device->failure,
                           "oneDNN could not multiply matrices: %s", failures[task]);
}
