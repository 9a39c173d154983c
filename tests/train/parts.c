/* A batch that is taken in parts trains as it would whole, or is refused. */
#include "tests/support/support.h"

enum { EXAMPLES = 2, STEPS = 4, IGNORED = -100 };

enum form { IGNORING, FUSED, CLASS_WEIGHTED, MASKED, PENALISED, IN_A_BLOCK, TWO_MEANS };

/* Two logits that every position shares. */
struct job {
    neap_ctx *ctx;
    neap_layer *block;
    neap_optim *optim;
    neap_capture *capture;
    neap_tensor logits, targets;
    enum form form;
    int64_t first, count;
};

static void score_in_block(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_cross_entropy(in[0], in[1]);
}

static neap_tensor loss_of(const neap_tensor *inputs, void *user) {
    const struct job *job = user;
    neap_tensor targets = inputs[0], loss = NEAP_NONE;
    neap_tensor logits = neap_broadcast(job->logits, NEAP_SHAPE(neap_dim(targets, 0), STEPS, 2));
    neap_tensor zero = neap_scalar_like(targets, 0), classes = neap_maximum(targets, zero);
    switch (job->form) {
    case IGNORING: return neap_cross_entropy(logits, targets);
    case FUSED:
        return neap_linear_cross_entropy(logits,
                                         TENSOR(job->ctx, NEAP_F32, NEAP_SHAPE(2, 2), 1, 0, 0, 1),
                                         NEAP_NONE, targets, .chunk_rows = 2);
    case CLASS_WEIGHTED:
        return neap_cross_entropy(logits, classes,
                                  .class_weights = VECTOR(job->ctx, NEAP_F32, 1, 9));
    case MASKED:
        return neap_squared_error(neap_sum(logits, .axes = NEAP_AXES(2)),
                                  neap_cast(classes, NEAP_F32),
                                  .weights = neap_cast(neap_equal(targets, classes), NEAP_F32));
    case PENALISED:
        neap_cross_entropy(logits, classes); /* a score that the loss does not use */
        return neap_add(neap_cross_entropy(logits, targets),
                        neap_squared_error(job->logits, VECTOR(job->ctx, NEAP_F32, 1, 2)));
    case IN_A_BLOCK:
        neap_call_many(job->block, (neap_tensor[]){logits, targets}, 2, &loss, 1);
        break;
    case TWO_MEANS:
        return neap_add(neap_cross_entropy(logits, targets), neap_cross_entropy(logits, classes));
    }
    return loss;
}

static neap_tensor own_targets(const struct job *job) {
    return neap_slice(job->targets, 0, job->first, job->first + job->count);
}

static neap_tensor loss_of_part(void *job) {
    return loss_of((neap_tensor[]){own_targets(job)}, job);
}

static struct job *open_job(enum form form, int accumulate, struct values targets) {
    struct job *job = scratch(sizeof *job);
    neap_ctx *ctx = job->ctx = OPEN(.guard_memory = true);
    job->form = form;
    job->logits = neap_parameter(neap_root(ctx), "logits", NEAP_SHAPE(2), NEAP_CONSTANT(0));
    job->block = neap_callback(neap_root(ctx), "block", score_in_block, .side_inputs = 1);
    neap_mark_block(job->block);
    job->targets = tensor_of(ctx, NEAP_I32, NEAP_SHAPE(EXAMPLES, STEPS), targets);
    job->optim = neap_sgd(neap_root(ctx), .lr = 1, .accumulate = accumulate);
    job->capture = neap_capture_step(job->optim, loss_of, job);
    return job;
}

#define UNEVEN LIST(0, 0, 0, 0, 1, IGNORED, IGNORED, IGNORED)

enum way { WHOLE, ACCUMULATED, IN_PARTS, CAPTURED };

static void take_batch(struct job *job, enum way way) {
    job->count = way == WHOLE ? EXAMPLES : 1;
    for (job->first = 0; job->first < EXAMPLES; job->first += job->count) {
        if (way == IN_PARTS)
            neap_train_part(job->optim, loss_of_part, job, job->first, job->count, EXAMPLES);
        else if (way == CAPTURED)
            neap_replay_step(job->capture, (neap_tensor[]){own_targets(job)}, 1);
        else
            neap_train_step(job->optim, loss_of_part, job);
    }
}

TEST(parts, count_by_their_targets_and_not_by_their_examples) {
    struct job *job = open_job(IGNORING, 2, UNEVEN);
    take_batch(job, ACCUMULATED);
    EXPECT_NEAR(job->logits, 1e-6, 0.3, -0.3);
    close_context(job->ctx);
}

/* The logits and the loss after three batches, of which one has a part without targets. */
static struct values trained(enum form form, enum way way) {
    struct job *job = open_job(form, way == WHOLE ? 1 : 2, UNEVEN);
    take_batch(job, way);
    neap_assign(job->targets, TENSOR(job->ctx, NEAP_I32, NEAP_SHAPE(EXAMPLES, STEPS), IGNORED,
                                     IGNORED, IGNORED, IGNORED, 1, 1, 0, IGNORED));
    take_batch(job, way);
    neap_assign(job->targets, tensor_of(job->ctx, NEAP_I32, NEAP_SHAPE(EXAMPLES, STEPS), UNEVEN));
    take_batch(job, way);
    struct values seen = join_values(values_of(job->logits), LIST(neap_last_loss(job->optim)));
    cr_expect(way != CAPTURED || neap_replayed_calls(job->capture) > 0);
    close_context(job->ctx);
    return seen;
}

TEST(parts, give_the_whole_batchs_weights_and_loss_for_every_kind_of_mean) {
    for (enum form form = IGNORING; form < TWO_MEANS; form++)
        for (enum way way = ACCUMULATED; way <= CAPTURED; way++)
            expect_close(text("form %d, way %d", form, way), trained(form, way),
                         trained(form, WHOLE), 1e-5, 1e-6);
}

TEST(parts, without_any_target_give_a_loss_and_a_gradient_of_zero) {
    struct job *job = open_job(IGNORING, 2, UNEVEN);
    neap_assign(job->targets, neap_scalar_like(job->targets, IGNORED));
    take_batch(job, ACCUMULATED);
    EXPECT_VALUES(job->logits, 0, 0);
    cr_expect(neap_last_loss(job->optim) == 0 && neap_skipped_updates(job->optim) == 0);
    close_context(job->ctx);
}

TEST(parts, are_refused_if_two_means_count_them_differently) {
    struct job *job = open_job(TWO_MEANS, 2, UNEVEN);
    take_batch(job, ACCUMULATED);
    EXPECT_ERROR(job->ctx, NEAP_ERROR_ARGUMENT, "denominators", "NEAP_REDUCE_SUM");
    EXPECT_VALUES(job->logits, 0, 0);
    neap_assign(job->targets, neap_scalar_like(job->targets, 0));
    take_batch(job, ACCUMULATED);
    EXPECT_NEAR(job->logits, 1e-6, 1, -1);
    close_context(job->ctx);
}

struct normalising {
    neap_layer *norm;
    int part;
    bool fails;
};

static neap_tensor normalised(void *user) {
    const struct normalising *job = user;
    neap_ctx *ctx = neap_layer_context(job->norm);
    neap_tensor y =
        neap_call(job->norm, noise(ctx, NEAP_F32, NEAP_SHAPE(4, 2), 1 + (uint64_t)job->part));
    if (job->fails)
        neap_fail(ctx, "a bad example");
    return neap_mean(neap_exp(y));
}

static struct values statistics_after(bool has_failures) {
    neap_ctx *ctx = OPEN(.guard_memory = true);
    struct normalising job = {.norm = neap_batch_norm(neap_root(ctx), "norm", 2)};
    neap_optim *optim = neap_sgd(job.norm, .lr = 0.1, .accumulate = 2);
    for (int batch = 0; batch < 2; batch++) {
        if (has_failures) {
            job.part = 0;
            neap_train_step(optim, normalised, &job);
            job.fails = true;
            neap_train_step(optim, normalised, &job);
            cr_expect_neq(neap_synchronize(ctx), NEAP_OK);
            neap_recover(ctx);
            job.fails = false;
        }
        for (job.part = 0; job.part < 2; job.part++)
            neap_train_step(optim, normalised, &job);
    }
    struct values seen = weights_of(job.norm);
    close_context(ctx);
    return seen;
}

TEST(parts, of_a_batch_that_failed_leave_no_trace_in_batch_norm) {
    EXPECT_SAME_BITS(statistics_after(true), statistics_after(false));
}
