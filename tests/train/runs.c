/* The training loop, on a task of the test's own, against the same steps made by hand. */
#include "tests/support/folder.h"

FOLDER_SUITE(runs);

enum { COUNT = 10, FEATURES = 3, CLASSES = 2, BATCH = 4 };

struct problem {
    neap_task task;
    neap_optim *optim;
    float x[COUNT][FEATURES];
    int32_t y[COUNT];
};

static void fetch(neap_batcher *batcher, neap_tensor *batch, void *user) {
    const struct problem *problem = user;
    batch[0] = neap_batch(batcher, NEAP_F32, NEAP_SHAPE(FEATURES), problem->x);
    batch[1] = neap_batch(batcher, NEAP_I32, NEAP_SCALAR, problem->y);
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    const struct problem *problem = user;
    return neap_cross_entropy(neap_call(problem->task.model, batch[0]), batch[1]);
}

static neap_score score(const neap_tensor *batch, void *user) {
    const struct problem *problem = user;
    return neap_score_classes(neap_call(problem->task.model, batch[0]), batch[1]);
}

static uint64_t fingerprint(void *user) {
    const struct problem *problem = user;
    return neap_fingerprint(0, problem->x, sizeof problem->x);
}

static struct problem *problem_in(neap_ctx *ctx) {
    struct problem *problem = scratch(sizeof *problem);
    for (int i = 0; i < COUNT; i++) {
        for (int j = 0; j < FEATURES; j++)
            problem->x[i][j] = sinf((float)(i * FEATURES + j));
        problem->y[i] = problem->x[i][0] > 0;
    }
    neap_layer *model = neap_sequential(neap_root(ctx), "net");
    neap_dropout(model, NULL, 0.2);
    neap_linear(model, NULL, FEATURES, CLASSES);
    problem->task = (neap_task){.size = sizeof(neap_task),
                                .model = model,
                                .training = neap_examples(ctx, COUNT, BATCH, .epochs = 2),
                                .validation = neap_examples(ctx, COUNT, BATCH, .shuffle = false),
                                .fetch = fetch,
                                .loss = loss,
                                .score = score,
                                .user = problem,
                                .fingerprint = fingerprint};
    problem->optim = neap_adam(model, .lr = 0.1);
    return problem;
}

static neap_tensor loss_by_hand(void *user) {
    const struct problem *problem = user;
    neap_tensor batch[2];
    fetch(problem->task.training, batch, user);
    return loss(batch, user);
}

static struct values weights_by_hand(int steps) {
    neap_ctx *ctx = OPEN();
    struct problem *problem = problem_in(ctx);
    for (int step = 0; step < steps && neap_next_batch(problem->task.training); step++)
        neap_train_step(problem->optim, loss_by_hand, problem);
    struct values weights = weights_of(problem->task.model);
    close_context(ctx);
    return weights;
}

TEST(runs, one_ends_with_its_batches_and_has_the_bits_of_steps_by_hand) {
    for (int capture = 0; capture < 2; capture++) {
        neap_ctx *own = OPEN();
        struct problem *problem = problem_in(own);
        neap_run *run = neap_run_open(&problem->task, problem->optim, .capture = capture);
        cr_expect_eq(neap_train(run), NEAP_OK);
        cr_expect_eq(neap_step(own), 6);
        cr_expect_eq(neap_replayed_calls(neap_run_capture(run)) > 0, capture);
        EXPECT_SAME_BITS(weights_of(problem->task.model), weights_by_hand(6));
        close_context(own);
    }
}

TEST(runs, micro_batches_change_only_the_rounding) {
    neap_ctx *own = OPEN();
    struct problem *problem = problem_in(own);
    neap_train(neap_run_open(&problem->task, problem->optim, .micro_batches = 3));
    expect_close(HERE, weights_of(problem->task.model), weights_by_hand(6), 1e-4, 1e-5);
    close_context(own);
}

TEST(runs, planning_and_evaluating_between_steps_change_nothing) {
    neap_ctx *own = OPEN();
    struct problem *problem = problem_in(own);
    neap_run *run = neap_run_open(&problem->task, problem->optim, .steps = 5);
    while (neap_next_step(run)) {
        cr_expect_gt(neap_plan_run(run)->peak_bytes, 0);
        cr_expect_eq(neap_evaluate(run).count, COUNT);
    }
    EXPECT_SAME_BITS(weights_of(problem->task.model), weights_by_hand(5));
    close_context(own);
}

TEST(runs, the_score_sums_the_cross_entropy_and_the_hits_in_eval_mode) {
    struct problem *problem = problem_in(ctx);
    neap_layer *linear = neap_child_at(problem->task.model, 1);
    neap_assign(neap_weight(linear, "weight"),
                TENSOR(ctx, NEAP_F32, NEAP_SHAPE(CLASSES, FEATURES), 0, 0, 0, 1, 0, 0));
    neap_assign(neap_weight(linear, "bias"), VECTOR(ctx, NEAP_F32, 0, 0));
    problem->y[0] = 1;
    double expected = 0;
    for (int i = 0; i < COUNT; i++)
        expected += log1p(exp((problem->y[i] ? -1.0 : 1.0) * problem->x[i][0]));
    neap_set_training(ctx, true);
    neap_score total = neap_evaluate(neap_run_open(&problem->task, NULL, .micro_batches = 3));
    cr_expect(total.count == COUNT && total.correct == COUNT - 1 && neap_is_training(ctx));
    cr_expect_float_eq(total.loss, expected, 1e-5);
}

/* Returns the steps that it took. */
static int train_for_a_while(int most_steps, int64_t save_every, bool saves_at_the_stop) {
    neap_ctx *ctx = OPEN();
    struct problem *problem = problem_in(ctx);
    neap_run *run = neap_run_open(&problem->task, problem->optim, .checkpoint = path_of("run"),
                                  .save_every = save_every);
    int steps = 0;
    while (steps < most_steps && neap_next_step(run))
        steps++;
    if (saves_at_the_stop)
        neap_save_run(run);
    EXPECT_SAME_BITS(weights_of(problem->task.model), weights_by_hand((int)neap_step(ctx)));
    close_context(ctx);
    return steps;
}

TEST(runs, one_goes_on_from_its_latest_checkpoint) {
    cr_expect_eq(train_for_a_while(3, 2, false), 3);
    cr_expect_eq(train_for_a_while(1, 0, true), 1);
    cr_expect_eq(train_for_a_while(9, 0, false), 3);
    cr_expect_eq(train_for_a_while(9, 0, false), 0);
}

TEST(runs, a_file_that_is_not_its_checkpoint_is_refused_and_left_alone) {
    train_for_a_while(1, 1, false);
    ctx = OPEN();
    struct problem *problem = problem_in(ctx);
    problem->x[0][0] = 5;
    const neap_task *task = &problem->task;
    EXPECT_REFUSED(neap_run_open(task, problem->optim, .checkpoint = path_of("run")), FILE,
                   "data_fingerprint");
    const char *notes = write_bytes("notes", LITERAL("a year of work"));
    EXPECT_REFUSED(neap_train(neap_run_open(task, problem->optim, .checkpoint = notes)), FILE,
                   "notes");
    cr_expect(same_bytes(read_bytes(notes), LITERAL("a year of work")));
    EXPECT_REFUSED(neap_run_open(task, problem->optim, .checkpoint = path_of("no/folder")), FILE,
                   "no/folder");
    close_context(ctx);
}

/* The score rises and falls as the test says, whatever the weights. */
static neap_score scripted_score(const neap_tensor *batch, void *user) {
    static const double losses[] = {9, -1, -3, -2, -3, 0, -9};
    const struct problem *problem = user;
    return (neap_score){losses[neap_step(neap_layer_context(problem->task.model))], .count = 1};
}

static neap_standing validate_for_a_while(int most_steps, int64_t every, int64_t patience) {
    neap_ctx *ctx = OPEN();
    struct problem *problem = problem_in(ctx);
    problem->task.score = scripted_score;
    neap_run *run =
        neap_run_open(&problem->task, problem->optim, .checkpoint = path_of("run"), .save_every = 1,
                      .eval_every = every, .patience = patience, .keep_best = path_of("best"));
    for (int step = 0; step < most_steps && neap_next_step(run); step++)
        continue;
    neap_standing standing = neap_run_standing(run);
    EXPECT_SAME_BITS(weights_of(problem->task.model), weights_by_hand((int)neap_step(ctx)));
    neap_load(problem->task.model, path_of("best"));
    EXPECT_SAME_BITS(weights_of(problem->task.model), weights_by_hand((int)standing.best_step));
    cr_expect_eq(neap_checkpoint_loss(neap_file_open(ctx, path_of("best"))), standing.best_loss);
    close_context(ctx);
    return standing;
}

TEST(runs, patience_and_the_best_state_survive_every_resume) {
    for (int64_t step = 1; step <= 7; step++) {
        neap_standing standing = validate_for_a_while(1, 1, 3);
        cr_expect_eq(standing.step, step < 5 ? step : 5);
        cr_expect_eq(standing.evaluations, standing.step);
        cr_expect_eq(standing.best_step, step < 2 ? 1 : 2, "a tie is no new best");
    }
    neap_standing standing = validate_for_a_while(9, 1, 4);
    cr_expect(standing.best_step == 6 && standing.best_loss == -9 && standing.stale == 0);
}

TEST(runs, the_last_step_is_evaluated_between_the_regular_ones) {
    neap_standing standing = validate_for_a_while(9, 4, 0);
    cr_expect(standing.evaluations == 2 && standing.best_step == 6);
}

TEST(runs, a_best_state_replaces_no_other_file) {
    train_for_a_while(1, 1, false);
    ctx = OPEN();
    struct problem *problem = problem_in(ctx);
    neap_task *task = &problem->task;
    neap_optim *optim = problem->optim;
    cr_expect(isnan(neap_checkpoint_loss(neap_file_open(ctx, path_of("run")))));
    EXPECT_REFUSED(neap_run_open(task, optim, .eval_every = 1, .keep_best = path_of("run")), FILE,
                   "not a best state");
    EXPECT_REFUSED(neap_run_open(task, optim, .eval_every = 1, .keep_best = path_of("new"),
                                 .checkpoint = path_of("new")),
                   ARGUMENT, "are both");
    EXPECT_REFUSED(neap_run_open(task, optim, .patience = 1), ARGUMENT, "need .eval_every");
    EXPECT_REFUSED(neap_run_open(task, NULL, .eval_every = 1), ARGUMENT, "an optimizer");
    neap_train(neap_run_open(task, optim, .eval_every = 1, .keep_best = path_of("best")));
    problem->x[0][0] = 5;
    EXPECT_REFUSED(neap_run_open(task, optim, .eval_every = 1, .keep_best = path_of("best")), FILE,
                   "not a best state");
    close_context(ctx);
}

TEST(runs, a_diverged_step_is_an_error_and_is_not_saved) {
    struct problem *problem = problem_in(ctx);
    for (int i = 0; i < COUNT; i++)
        problem->x[i][0] = problem->x[i][1] = NAN;
    neap_run *run = neap_run_open(&problem->task, problem->optim, .checkpoint = path_of("run"),
                                  .save_every = 1);
    EXPECT_REFUSED(neap_train(run), NOT_FINITE, "the loss is not finite");
    EXPECT_REFUSED(neap_evaluate(run), NOT_FINITE, "the validation loss is not finite");
    cr_expect_eq(count_files(), 0);
}

TEST(runs, senseless_tasks_and_options_are_refused) {
    struct problem *problem = problem_in(ctx);
    neap_task task = problem->task;
    neap_optim *optim = problem->optim;
    EXPECT_REFUSED(neap_run_open(NULL, optim), ARGUMENT, "task");
    EXPECT_REFUSED(neap_run_open(&task, optim, .micro_batches = 0), ARGUMENT, ".micro_batches");
    EXPECT_REFUSED(neap_run_open(&task, optim, .save_every = 1), ARGUMENT, ".checkpoint");
    EXPECT_REFUSED(neap_save_run(neap_run_open(&task, optim)), ARGUMENT, ".checkpoint");
    task.training = neap_examples(ctx, COUNT, BATCH, .epochs = NEAP_ENDLESS);
    task.validation = NULL;
    EXPECT_REFUSED(neap_train(neap_run_open(&task, optim)), ARGUMENT, "never end");
    EXPECT_REFUSED(neap_evaluate(neap_run_open(&task, optim)), ARGUMENT, "validation");
    task.loss = NULL;
    EXPECT_REFUSED(neap_run_open(&task, optim), ARGUMENT, ".loss");
    task.size = 0;
    EXPECT_REFUSED(neap_run_open(&task, optim), ARGUMENT, "neap_task has a size of 0");
    cr_expect(!neap_next_step(NULL) && !neap_plan_run(NULL) && neap_evaluate(NULL).count == 0);
}
