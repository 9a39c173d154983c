/* Checkpoints that are not written, and those that are not resumed from. */
#include "tests/train/checkpoint/job.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

FOLDER_SUITE(refusals);

enum { CHECKSUM_OFFSET = 42, CHECKSUM_DIGITS = 16 };

/* A run of one weight, saved after a step, which has then taken another. */
struct tiny {
    neap_layer *root;
    neap_optim *optim;
    struct bytes saved, now;
};

static neap_tensor square(void *root) {
    return neap_mul(neap_weight(root, "w"), neap_weight(root, "w"));
}

static struct bytes save_tiny(const struct tiny *tiny) {
    neap_save_checkpoint(tiny->root, path_of("tiny"), .optims = {tiny->optim});
    REQUIRE_OK(neap_layer_context(tiny->root));
    return read_bytes(path_of("tiny"));
}

static struct tiny open_tiny(neap_ctx *ctx) {
    struct tiny tiny = {.root = neap_root(ctx)};
    neap_parameter(tiny.root, "w", NEAP_SCALAR, NEAP_CONSTANT(1));
    tiny.optim = neap_sgd(tiny.root, .momentum = 0.5);
    neap_set_lr(tiny.optim, 0.25);
    neap_train_step(tiny.optim, square, tiny.root);
    tiny.saved = save_tiny(&tiny);
    neap_train_step(tiny.optim, square, tiny.root);
    tiny.now = save_tiny(&tiny);
    return tiny;
}

static neap_status resume_tiny(const struct tiny *tiny, const char *path) {
    return neap_resume(tiny->root, path, .optims = {tiny->optim});
}

/* Even by a load that asks for nothing of the file. */
static bool is_refused(const struct tiny *tiny, const char *path) {
    neap_ctx *ctx = neap_layer_context(tiny->root);
    neap_status resumed = resume_tiny(tiny, path);
    neap_recover(ctx);
    neap_status loaded = neap_load(tiny->root, path, .allow_missing = true, .allow_extra = true);
    neap_recover(ctx);
    return resumed == NEAP_ERROR_FILE && loaded == NEAP_ERROR_FILE;
}

TEST(refusals, any_flipped_bit_and_any_cut_is_refused_and_changes_nothing) {
    struct tiny tiny = open_tiny(ctx);
    const char *path = write_bytes("damaged", tiny.saved);
    cr_assert(strstr(tiny.saved.at + 8, "}} "), "the header should have padding");
    int file = open(path, O_WRONLY | O_CLOEXEC), stride = heavy(1, 13), accepted = 0;
    for (size_t bit = 0; bit < 8 * tiny.saved.length; bit += (size_t)stride) {
        const char *byte = tiny.saved.at + bit / 8, flipped = (char)(*byte ^ 1 << bit % 8);
        accepted += pwrite(file, &flipped, 1, (off_t)bit / 8) != 1 || !is_refused(&tiny, path);
        accepted += pwrite(file, byte, 1, (off_t)bit / 8) != 1;
    }
    for (off_t length = (off_t)tiny.saved.length - 1; length >= 0; length -= stride)
        accepted += ftruncate(file, length) != 0 || !is_refused(&tiny, path);
    close(file);
    cr_expect_eq(accepted, 0);
    cr_expect(same_bytes(save_tiny(&tiny), tiny.now));
    cr_expect_eq(resume_tiny(&tiny, write_bytes("whole", tiny.saved)), NEAP_OK);
}

/* The file with one text in place of another of the same length, and a checksum to match. */
static const char *edited(struct bytes file, const char *old, const char *new, bool reseals) {
    char *bytes = memcpy(scratch(file.length), file.at, file.length);
    char *place = memmem(bytes, file.length, old, strlen(old));
    cr_assert(place && strlen(old) == strlen(new), "%s", old);
    memcpy(place, new, strlen(old));
    if (reseals) {
        memset(bytes + CHECKSUM_OFFSET, '0', CHECKSUM_DIGITS);
        memcpy(bytes + CHECKSUM_OFFSET,
               text("%016" PRIx64, neap_fingerprint(0, bytes, file.length)), CHECKSUM_DIGITS);
    }
    return write_bytes("edited", (struct bytes){bytes, file.length});
}

TEST(refusals, a_header_that_was_tampered_with_is_refused_with_the_reason) {
    static const struct {
        const char *old, *new, *reason;
        bool reseals;
    } cases[] = {
        {"version\":\"1", "version\":\"3", "format version 3, and neap", false},
        {"neap.checksum", "neap.chicksum", "lost its checksum", false},
        {"step\":\"1", "step\":\"7", "is damaged: its checksum is", false},
        {"step\":\"1", "step\":\"x", "senseless neap.step x", true},
        {"0.25", "-0.2", "senseless neap.optimizer.0.current_lr -0.2", true},
        {"neap.seed", "neap.weed", "without seed", true},
        {"first_moment", "third_moment", "lacks neap.optimizer.0.w.first_moment", true},
        {"w.updates", "v.updates", "which this run has no place for", true},
    };
    struct tiny tiny = open_tiny(ctx);
    for (int i = 0; i < LENGTH(cases); i++) {
        const char *path = edited(tiny.saved, cases[i].old, cases[i].new, cases[i].reseals);
        EXPECT_REFUSED(resume_tiny(&tiny, path), FILE, path, cases[i].reason);
    }
    neap_save(tiny.root, path_of("weights"));
    EXPECT_REFUSED(resume_tiny(&tiny, path_of("weights")), FILE, "only weights");
    cr_expect(same_bytes(save_tiny(&tiny), tiny.now));
}

static void expect_misfit(struct job *job, neap_status status, const char *reason) {
    struct bytes before = job_state(job);
    job_resume(job, "saved");
    EXPECT_ERROR(job->ctx, status, "saved", reason);
    cr_expect(same_bytes(job_state(job), before), "%s", reason);
    close_context(job->ctx);
}

TEST(refusals, a_run_that_is_made_differently_is_refused_with_both_values) {
    struct recipe usual = {.optim = NEAP_ADAMW_OPTIONS()};
    const struct recipe others[] = {
        {"optimizer.0.lr 0.001, but this run has 0.5", .optim = NEAP_ADAMW_OPTIONS(.lr = 0.5)},
        {"optimizer.0.method adamw, but this run has sgd", .optim = NEAP_SGD_OPTIONS()},
        {"state f32, but this run has int8", .optim = NEAP_ADAMW_OPTIONS(.state = NEAP_STATE_INT8)},
        {"clip_norm 0, but this run has 2", .optim = NEAP_ADAMW_OPTIONS(.clip_norm = 2)},
        {"lacks neap.unmerged.net.body.0.f.up.weight", .optim = usual.optim, .lora = 1},
    };
    struct job job;
    job_open(&job, OPEN(), usual);
    job_train(&job, 1);
    job_save(&job, "saved");
    close_context(job.ctx);
    for (int i = 0; i < heavy(LENGTH(others), 1); i++) {
        job_open(&job, OPEN(), others[i]);
        expect_misfit(&job, NEAP_ERROR_FILE, others[i].name);
    }
    job_open(&job, OPEN(.seed = 3), usual);
    expect_misfit(&job, NEAP_ERROR_FILE, "seed 0, but this run has 3");
    job_open(&job, OPEN(), usual);
    job.batcher = neap_examples(job.ctx, JOB_EXAMPLES, 2);
    expect_misfit(&job, NEAP_ERROR_FILE, "batcher.0.batch_size 4, but this run has 2");
    job_open(&job, OPEN(), usual);
    job.optim = NULL;
    expect_misfit(&job, NEAP_ERROR_FILE, "method adamw, but this run has none");
}

TEST(refusals, required_metadata_and_shapes_must_match) {
    neap_layer *narrow = neap_linear(neap_root(ctx), "narrow", 2, 3);
    neap_metadata saved = {"data", "1f"}, other = {"data", "2e"}, absent = {"size", "9"};
    const char *path = path_of("saved");
    neap_save_checkpoint(narrow, path, .required = &saved, .required_count = 1);
    cr_expect_eq(neap_resume(narrow, path, .required = &saved, .required_count = 1), NEAP_OK);
    EXPECT_REFUSED(neap_resume(narrow, path, .required = &other, .required_count = 1), FILE,
                   "with data 1f, but this run has 2e");
    EXPECT_REFUSED(neap_resume(narrow, path, .required = &absent, .required_count = 1), FILE,
                   "without size");
    EXPECT_REFUSED(neap_resume(narrow, path, .required_count = 1), ARGUMENT, ".required is NULL");
    EXPECT_REFUSED(neap_resume(neap_linear(neap_root(ctx), "wide", 2, 4), path), SHAPE,
                   "weight is F32 [3, 2], but this run wants F32 [4, 2]");
}

static neap_tensor saving_loss(void *job) {
    job_save(job, "saved");
    return NEAP_NONE;
}

TEST(refusals, a_checkpoint_is_saved_only_between_updates) {
    struct job job;
    job_open(&job, ctx, (struct recipe){.optim = NEAP_ADAMW_OPTIONS(.accumulate = 2)});
    EXPECT_REFUSED(neap_train_step(job.optim, saving_loss, &job), ARGUMENT, "a layer or a loss");
    neap_swap_average(job.average);
    EXPECT_REFUSED(job_save(&job, "saved"), ARGUMENT, "average", "neap_swap_average");
    neap_swap_average(job.average);
    job_call(&job);
    EXPECT_REFUSED(job_save(&job, "saved"), ARGUMENT, ".optims[0]", "micro-batches");
    EXPECT_REFUSED(neap_save_checkpoint(job.body, path_of("saved"), .optims = {NULL, job.optim}),
                   ARGUMENT, ".optims[1]", "not at or below");
    neap_ctx *other = OPEN();
    EXPECT_REFUSED(neap_save_checkpoint(neap_root(ctx), path_of("saved"),
                                        .batchers = {neap_examples(other, 1, 1)}),
                   ARGUMENT, "another context");
    close_context(other);
    cr_expect_eq(count_files(), 0);
}

/* Backward comes to "b" first, and then to an infinite slope. */
static neap_tensor sum_of_roots(void *layer) {
    neap_tensor first = neap_sqrt(neap_weight(layer, "a"));
    return neap_add(first, neap_sqrt(neap_weight(layer, "b")));
}

TEST(refusals, what_a_partly_applied_update_changed_is_not_saved_until_it_is_put_back) {
    neap_layer *root = neap_root(ctx);
    neap_parameter(root, "a", NEAP_SCALAR, NEAP_CONSTANT(0));
    neap_parameter(root, "b", NEAP_SCALAR, NEAP_CONSTANT(4));
    neap_optim *optim = neap_adam(root, .update_in_backward = true);
    const char *path = path_of("saved");
    neap_save_checkpoint(root, path, .optims = {optim});
    struct bytes good = read_bytes(path);
    EXPECT_REFUSED(neap_train_step(optim, sum_of_roots, root), NOT_FINITE, "partly applied");
    EXPECT_REFUSED(neap_save_checkpoint(root, path, .optims = {optim}), ARGUMENT, "changed b");
    EXPECT_REFUSED(neap_save(root, path), ARGUMENT, "partly applied", "changed b");
    neap_load(root, path);
    EXPECT_SAME_BITS(weights_of(root), LIST(0, 4));
    cr_expect_eq(neap_save(root, path_of("weights")), NEAP_OK);
    EXPECT_REFUSED(neap_save_checkpoint(root, path, .optims = {optim}), ARGUMENT,
                   "changed neap.optimizer.0.b");
    neap_resume(root, path, .optims = {optim});
    cr_expect_eq(neap_save_checkpoint(root, path, .optims = {optim}), NEAP_OK);
    cr_expect(same_bytes(read_bytes(path), good));
}
