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

/* A small product has too few multiply-adds to pay for a call to oneDNN, and a thin one does not
 * pay for our packing. oneDNN cannot read a weight's formats. */
enum { SMALL_PRODUCT = 1 << 16, THIN_SIDE = 4 };

/* Each product is cut into a grid of `down` by `across` pieces. */
struct partition {
    int tasks, workers, down, across;
    int64_t column_unit;
    int64_t packed_columns, scratch_floats; /* for each worker */
    bool onednn;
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

static bool suits_dots(const struct matmul_args *args) {
    bool are_dense = (!args->a.transposed || args->a.leading == 1) &&
                     (args->b.transposed || args->b.leading == 1);
    return are_dense && !args->b_is_weight && args->precision != NEAP_PRECISION_BF16 &&
           least(args->m, args->n) < THIN_SIDE && args->k >= CHAINED_LANES;
}

static bool suits_onednn(const struct matmul_args *args) {
    if (args->b_is_weight || suits_dots(args) || args->m * args->n < SMALL_PRODUCT / args->k)
        return false;
    return least(args->k, least(args->m, args->n)) <= THIN_SIDE;
}

static void plan_blocks(struct partition *plan, const struct matmul_args *args) {
    bool is_f32 = args->dtype == NEAP_F32;
    int64_t room = least(is_f32 ? PACKED_COLUMNS : PACKED_COLUMNS / 2,
                         round_up(PACKED_COLUMNS_IN_ALL / plan->workers, TILE_COLUMNS));
    /* A block is packed and meets all of `a` anyway, so it may as well be a task. */
    int64_t widest = widest_piece(plan, args, plan->across), blocks = divide_up(widest, room);
    if (plan->workers > 1 && (widest % room == 0 || blocks > MOST_BLOCK_TASKS))
        plan->across *= (int)least(blocks, MOST_BLOCK_TASKS);
    plan->packed_columns = round_up(divide_up(widest, blocks), TILE_COLUMNS);
    plan->scratch_floats =
        (is_f32 ? TUNED(blocked_bytes) : IN_F64(blocked_bytes))(args, plan->packed_columns) /
        (int64_t)sizeof(float);
}

static struct partition make_plan(const struct device *device, const struct matmul_args *args) {
    /* With few rows or columns, the time goes into reading the other operand. */
    int64_t outputs = args->batches * (args->m + ROWS_PER_PACKING) * round_up(args->n, LANES);
    int64_t each = product_cost(args->k);
    struct partition plan = {
        .workers = few_tasks_for(device, outputs, each),
        .down = 1,
        .across = 1,
        .column_unit = args->precision == NEAP_PRECISION_BF16 ? TILE_COLUMNS : TILE_COLUMNS / 2};
    plan.tasks = plan.workers;
    if (suits_matvec(args)) {
        plan.across = plan.tasks;
        return plan;
    }
    plan.onednn = HAVE_ONEDNN && args->dtype == NEAP_F32 &&
                  args->precision != NEAP_PRECISION_BF16 && suits_onednn(args);
    /* Our kernels sum in one order however they are cut, and oneDNN's do not. */
    choose_grid(&plan, args, plan.onednn ? parts_for(outputs, each) : plan.workers);
    if (args->precision == NEAP_PRECISION_BF16) {
        plan.bf16 = TUNED(plan_bf16)(device, args, divide_up(args->m, plan.down),
                                     least(args->n, widest_piece(&plan, args, plan.across)));
        plan.scratch_floats =
            plan.bf16.scratch_floats + (args->b_format ? widened_floats(&plan.bf16) : 0);
        return plan;
    }
    if (!plan.onednn && !suits_dots(args))
        plan_blocks(&plan, args);
    plan.tasks =
        (int)least(args->batches * plan.down * plan.across, tasks_for(device, outputs, each));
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
    if (args->precision == NEAP_PRECISION_BF16)
        return TUNED(multiply_bf16)(&plan->bf16, piece, scratch);
    if (plan->onednn)
        return onednn_multiply(piece);
    if (suits_matvec(args))
        TUNED(matvec)(piece);
    else if (suits_dots(args))
        (args->dtype == NEAP_F32 ? TUNED(multiply_by_dots) : IN_F64(multiply_by_dots))(piece, 0,
                                                                                       NULL);
    else
        (args->dtype == NEAP_F32 ? TUNED(blocked) : IN_F64(blocked))(piece, plan->packed_columns,
                                                                     scratch);
    return NULL;
}

struct matmul {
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
        failure = multiply_piece(args, &plan, &piece,
                                 job->scratch + current_worker() * plan.scratch_floats);
    }
    job->failures[task.index] = failure;
}

static void note_plan(struct device *device, const struct matmul_args *args,
                      const struct partition *plan) {
    if (plan->onednn || plan->bf16.primitive)
        note_provider(device, plan->onednn ? "oneDNN" : "oneDNN in bf16", NULL);
    else if (args->precision != NEAP_PRECISION_BF16)
        note_provider(device, OWN_KERNELS,
                      args->dtype == NEAP_F32 && suits_onednn(args) ? LACKS_ONEDNN : NULL);
    else if (device->fast_precisions & NEAP_BIT(NEAP_PRECISION_BF16))
        note_provider(device, OWN_KERNELS, "bf16 instructions: the product is too small for them");
    else
        note_provider(device, OWN_KERNELS,
                      HAVE_ONEDNN ? "bf16 instructions: oneDNN finds none here" : LACKS_ONEDNN);
}

void TUNED(matmul)(struct device *device, const struct matmul_args *args, void *scratch) {
    const char *failures[NEAP_MAX_THREADS];
    struct matmul job = {args, make_plan(device, args), scratch, failures};
    note_plan(device, args, &job.plan);
    run_tasks(device, job.plan.tasks, matmul_task, &job);
    for (int task = 0; task < job.plan.tasks; task++)
        if (failures[task])
            (void)snprintf(device->failure, sizeof device->failure,
                           "oneDNN could not multiply matrices: %s", failures[task]);
}
