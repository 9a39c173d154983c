/* A user's model that is larger than its room, whose buffers come and go. */
#include "tests/budget/model.h"
#include "tests/support/folder.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

FOLDER_SUITE(homes);

enum { WIDTH = 32, HIDDEN = 48, ROWS = 3, DEPTH = 8, ROOM = 250000 };

static neap_tensor loss_of(void *net) {
    neap_tensor x = noise(neap_layer_context(net), NEAP_F32, NEAP_SHAPE(ROWS, WIDTH), 1);
    return neap_mean(neap_cos(neap_call(net, x)));
}

/* It has 13 KB of weights in each block, and four times that to train. */
static neap_layer *build(neap_ctx *ctx, int depth) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    for (int i = 0; i < depth; i++)
        neap_mlp(neap_mark_block(neap_residual(net, NULL)), "f", WIDTH, HIDDEN, .dropout = 0.1);
    return net;
}

static neap_ctx *open_with(int64_t room, const char *offload, int64_t host_budget) {
    neap_ctx *ctx = OPEN(.budget = GRANULE_BUDGET, .threads = 1, .offload = offload,
                         .host_budget = host_budget);
    neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(GRANULE_BUDGET - room));
    return ctx;
}

/* A GPU has the host's memory, and needs no folder. */
static const char *usual_folder(void) {
    return test_device_is_host() ? path_of(".") : NULL;
}

/* Closes the context. */
static struct values train(neap_ctx *ctx, bool in_backward, neap_plan *plan) {
    neap_layer *net = build(ctx, DEPTH);
    neap_optim *adam = neap_adamw(net, .update_in_backward = in_backward);
    for (int step = 0; step < 2; step++)
        neap_train_step(adam, loss_of, net);
    REQUIRE_OK(ctx);
    if (plan)
        *plan = *neap_last_plan(ctx);
    neap_save(net, path_of("trained"));
    close_context(ctx);
    neap_ctx *roomy = OPEN();
    net = build(roomy, DEPTH);
    neap_load(net, path_of("trained"));
    struct values weights = weights_of(net);
    close_context(roomy);
    return weights;
}

TEST(homes, less_room_takes_more_traffic_and_changes_no_bit) {
    struct values expected = train(OPEN(.threads = 1), false, NULL);
    for (int in_backward = 0; in_backward < 2; in_backward++) {
        int64_t traffic = 0;
        for (int64_t room = 4L * ROOM; room >= ROOM; room /= heavy(2, 4)) {
            neap_plan plan;
            EXPECT_SAME_BITS(train(open_with(room, usual_folder(), 0), in_backward, &plan),
                             expected);
            cr_expect_geq(plan.read_bytes, traffic);
            cr_expect_eq(plan.host_bytes + plan.disk_bytes > 0, plan.written_bytes > 0);
            traffic = plan.read_bytes;
        }
        cr_expect_gt(traffic, 0);
    }
    cr_expect_eq(count_files(), 1, "only the weights that were saved");
}

TEST(homes, the_least_budget_does_not_grow_with_depth) {
    int64_t least[2];
    for (int i = 0; i < 2; i++) {
        neap_ctx *dry = OPEN(.dry = true, .offload = path_of("."));
        neap_layer *net = build(dry, i ? 200 : 4);
        least[i] = neap_plan_step(neap_adamw(net, .update_in_backward = true), loss_of, net)
                       ->min_budget_bytes;
        close_context(dry);
    }
    cr_expect_leq(least[1], least[0] + 200L * 128, "a block leaves only its checksum in the arena");
}

TEST(homes, a_loop_of_your_own_needs_no_plan) {
    struct values trained[2];
    for (int i = 0; i < 2; i++) {
        neap_ctx *own = i ? OPEN(.budget = NEAP_MIB(2), .offload = usual_folder()) : OPEN();
        neap_layer *net = neap_sequential(neap_root(own), "net");
        neap_linear(net, "in", WIDTH, 192);
        for (int block = 0; block < 5; block++) /* 2.9 MB in all, with the optimizer's state */
            neap_linear(neap_mark_block(neap_residual(net, NULL)), "f", 192, 192);
        neap_optim *adam = neap_adamw(net);
        neap_scope scope = neap_scope_open(own);
        neap_backward(loss_of(net));
        neap_scope_close(scope);
        neap_update(adam);
        trained[i] = weights_of(net);
        close_context(own);
    }
    EXPECT_SAME_BITS(trained[1], trained[0]);
}

TEST(homes, a_gpu_uses_the_folder_only_past_its_host_budget) {
    if (test_device_is_host())
        skip_test("the arena is the host's memory");
    neap_plan plan;
    EXPECT_SAME_BITS(train(open_with(ROOM, path_of("."), 20000), false, &plan),
                     train(OPEN(), false, NULL));
    cr_expect(plan.host_bytes > 0 && plan.host_bytes <= 20000 && plan.disk_bytes > 0);

    neap_ctx *tight = open_with(ROOM, NULL, 20000);
    neap_layer *net = build(tight, DEPTH);
    neap_train_step(neap_adamw(net), loss_of, net);
    EXPECT_ERROR(tight, NEAP_ERROR_MEMORY, "the host budget is 20000");
    close_context(tight);
}

TEST(homes, a_folder_that_is_missing_or_full_is_named_and_the_step_can_be_taken_later) {
    neap_ctx *failed = neap_open(.device = test_device(), .offload = path_of("absent"));
    cr_expect(neap_error(failed) == NEAP_ERROR_FILE && strstr(neap_message(failed), "absent"));
    neap_close(failed);

    neap_ctx *full = open_with(ROOM, path_of("."), 1);
    neap_layer *net = build(full, DEPTH);
    neap_optim *adam = neap_adamw(net);
    struct rlimit usual;
    cr_assert(getrlimit(RLIMIT_FSIZE, &usual) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){8192, usual.rlim_max});
    neap_train_step(adam, loss_of, net);
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_ERROR(full, NEAP_ERROR_FILE, path_of("."), "offloading takes");
    cr_expect_eq(neap_step(full), 0);
    for (int step = 0; step < 2; step++)
        neap_train_step(adam, loss_of, net);
    neap_save(net, path_of("later"));
    close_context(full);
    train(OPEN(.threads = 1), false, NULL);
    cr_expect(same_files("later", "trained"));
}

/* Only the first block trains. */
static neap_optim *tune(neap_ctx *ctx, neap_layer **net) {
    enum { FROZEN_DEPTH = 20 };
    *net = build(ctx, FROZEN_DEPTH);
    if (access(path_of("base"), F_OK) != 0)
        neap_save(*net, path_of("base"));
    neap_load(*net, path_of("base"));
    neap_freeze(*net);
    neap_unfreeze(neap_child(*net, "0"));
    return neap_adamw(*net);
}

TEST(homes, frozen_weights_are_read_from_their_file_until_it_changes) {
    neap_layer *net;
    neap_ctx *roomy = OPEN(.threads = 1);
    neap_optim *adam = tune(roomy, &net);
    double expected[2];
    for (int step = 0; step < 2; step++)
        expected[step] = neap_train_step(adam, loss_of, net);
    close_context(roomy);

    neap_ctx *tight = open_with(ROOM, NULL, 1);
    adam = tune(tight, &net);
    for (int step = 0; step < 2; step++)
        cr_expect_eq(neap_train_step(adam, loss_of, net), expected[step], "%s",
                     neap_message(tight));
    cr_expect_gt(neap_last_plan(tight)->read_bytes, 0);

    struct timespec long_ago[2] = {{0}};
    cr_assert(utimensat(AT_FDCWD, path_of("base"), long_ago, 0) == 0);
    neap_train_step(adam, loss_of, net);
    EXPECT_ERROR(tight, NEAP_ERROR_FILE, path_of("base"), "has changed");
    cr_assert(truncate(path_of("base"), 100) == 0);
    neap_train_step(adam, loss_of, net);
    EXPECT_ERROR(tight, NEAP_ERROR_FILE, path_of("base"));
    cr_expect_eq(neap_step(tight), 2);
    close_context(tight);
}
