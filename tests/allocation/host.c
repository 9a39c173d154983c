/* Fails each of a small training run's host allocations in turn. */
#include <criterion/criterion.h>
#include <neap.h>
#include <string.h>

enum { BATCH = 2, STEPS = 2, WIDTH = 2, MOST_WEIGHTS = 256 };

static struct {
    long until_failure; /* negative for never */
    long live;
    bool has_failed;
} heap = {.until_failure = -1};

static bool may_allocate(void) {
    if (heap.until_failure < 0 || heap.until_failure-- > 0)
        return true;
    heap.has_failed = true;
    return false;
}

static void *counted(void *memory) {
    heap.live += memory != NULL;
    return memory;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
void *__real_malloc(size_t bytes), *__wrap_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
void *__wrap_reallocarray(void *old, size_t count, size_t size);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
void __real_free(void *memory), __wrap_free(void *memory);

void *__wrap_malloc(size_t bytes) {
    return may_allocate() ? counted(__real_malloc(bytes)) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return may_allocate() ? counted(__real_calloc(count, size)) : NULL;
}

void *__wrap_reallocarray(void *old, size_t count, size_t size) {
    if (!may_allocate())
        return NULL;
    void *memory = __real_reallocarray(old, count, size);
    return old ? memory : counted(memory);
}

char *__wrap_strdup(const char *text) {
    return may_allocate() ? counted(__real_strdup(text)) : NULL;
}

void __wrap_free(void *memory) {
    heap.live -= memory != NULL;
    __real_free(memory);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void add_branch(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = neap_add(in[0], neap_call(neap_child(self, "f"), in[1]));
    out[1] = in[1];
}

static void take_branch(neap_layer *self, const neap_tensor *out, neap_tensor *in, void *user) {
    in[0] = neap_sub(out[0], neap_call(neap_child(self, "f"), out[1]));
    in[1] = out[1];
}

/* One block of each kind, with chunks, and with inputs large enough to overflow the first range. */
static neap_layer *build(neap_ctx *ctx, neap_policy policy) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_embedding(net, "tokens", WIDTH, WIDTH, .weight_init = NEAP_NORMAL(1e5));
    neap_layer *body = neap_reversible(net, "body", .chunk_rows = STEPS);
    neap_layer *coupling = neap_coupling(body, NULL);
    neap_attention(coupling, "f", WIDTH, 1, .causal = true, .dropout = 0.5, .bias = false);
    neap_linear(coupling, "g", WIDTH, WIDTH);
    neap_swap(body, NULL);
    neap_linear(neap_reversible_callback(body, NULL, add_branch, take_branch), "f", WIDTH, WIDTH);
    neap_reversible_merge(body, NULL, -1, NULL, 2);
    neap_linear(body, "head", (int64_t)2 * WIDTH, WIDTH);
    neap_lstm(net, "lstm", WIDTH, 1, .bidirectional = true, .segment_steps = 1, .bias = false);
    neap_set_policy(net, policy);
    return net;
}

static neap_tensor loss(void *net) {
    const int32_t tokens[] = {0, 1, 1, 0};
    neap_tensor x =
        neap_from_array(neap_layer_context(net), NEAP_I32, NEAP_SHAPE(BATCH, STEPS), tokens);
    return neap_cross_entropy(neap_call(net, x), x);
}

struct weights {
    uint32_t bits[MOST_WEIGHTS];
    int64_t count;
};

static void append_weight(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct weights *all = user;
    cr_assert_leq(all->count + neap_count(weight), MOST_WEIGHTS);
    neap_to_array(weight, NEAP_F32, all->bits + all->count, neap_count(weight));
    all->count += neap_count(weight);
}

static struct weights weights_of(const neap_layer *net) {
    struct weights all = {0};
    neap_visit(net, append_weight, &all);
    return all;
}

static bool has_weights(const neap_layer *net, const struct weights *expected) {
    struct weights found = weights_of(net);
    return found.count == expected->count && !memcmp(found.bits, expected->bits, sizeof found.bits);
}

static void fail_after(long allocations) {
    heap.until_failure = allocations;
    heap.has_failed = false;
}

/* Whether an allocation failed, in which case the context must say so. */
static bool stop_failing(const neap_ctx *ctx, long which) {
    heap.until_failure = -1;
    bool is_reported =
        neap_error(ctx) == NEAP_ERROR_MEMORY && strstr(neap_message(ctx), "out of memory");
    /* A device that cannot open has its own status. */
    is_reported |=
        neap_error(ctx) == NEAP_ERROR_DEVICE && strstr(neap_message(ctx), "out of memory");
    if (heap.has_failed ? !is_reported : neap_error(ctx) != NEAP_OK)
        cr_assert_fail("allocation %ld: got the message '%s'", which, neap_message(ctx));
    return heap.has_failed;
}

static void close_without_leaks(neap_ctx *ctx, long which) {
    neap_close(ctx);
    if (heap.live != 0)
        cr_assert_fail("allocation %ld: %ld blocks leaked", which, heap.live);
}

Test(host_memory, each_failure_while_building_is_an_error_and_leaks_nothing) {
    long which = 0;
    for (bool has_failed = true; has_failed; which++) {
        fail_after(which);
        neap_ctx *ctx = neap_open(.device = "reference");
        neap_adamw(build(ctx, NEAP_POLICY_REVERSE));
        has_failed = stop_failing(ctx, which);
        close_without_leaks(ctx, which);
    }
    cr_expect_gt(which, 100, "the allocations were not diverted");
}

static void fail_each_allocation_of_a_step(neap_policy policy, long stride) {
    neap_ctx *ctx = neap_open(.device = "reference");
    neap_layer *net = build(ctx, policy);
    struct weights start = weights_of(net);
    neap_train_step(neap_adamw(net), loss, net);
    struct weights end = weights_of(net);
    cr_assert_not(has_weights(net, &start), "the step did nothing: %s", neap_message(ctx));
    cr_assert_lt(neap_fraction_bits(neap_child(net, "body")), 20);
    neap_close(ctx);

    long which = 0;
    for (bool has_failed = true; has_failed; which += stride) {
        ctx = neap_open(.device = "reference");
        net = build(ctx, policy);
        neap_optim *adam = neap_adamw(net);
        fail_after(which);
        neap_train_step(adam, loss, net);
        has_failed = stop_failing(ctx, which);
        if (has_failed && (neap_recover(ctx) != NEAP_OK || !has_weights(net, &start)))
            cr_assert_fail("allocation %ld: the failed step changed the weights", which);
        if (has_failed)
            neap_train_step(adam, loss, net);
        if (!has_weights(net, &end))
            cr_assert_fail("allocation %ld: the next step differs: %s", which, neap_message(ctx));
        close_without_leaks(ctx, which);
    }
    cr_expect_gt(which, 100, "the allocations were not diverted");
}

Test(host_memory, a_stored_step_that_fails_changes_nothing_and_can_be_repeated) {
    fail_each_allocation_of_a_step(NEAP_POLICY_STORE, 1);
}

Test(host_memory, a_recomputed_step_that_fails_changes_nothing_and_can_be_repeated) {
    fail_each_allocation_of_a_step(NEAP_POLICY_RECOMPUTE, 1);
}

Test(host_memory, a_reversed_step_that_fails_changes_nothing_and_can_be_repeated) {
    fail_each_allocation_of_a_step(NEAP_POLICY_REVERSE, 1);
}

/* Its dry runs make several times the allocations, so only a sample fails. */
Test(host_memory, a_planned_step_that_fails_changes_nothing_and_can_be_repeated) {
    fail_each_allocation_of_a_step(NEAP_POLICY_AUTO, 7);
}

static neap_tensor loss_of_tokens(const neap_tensor *tokens, void *net) {
    return neap_cross_entropy(neap_call(net, tokens[0]), tokens[0]);
}

/* A recording that lacks memory is given up without an error, since its step can do without it. */
Test(host_memory, a_captured_step_that_fails_changes_nothing_and_can_be_repeated) {
    struct weights end = {0};
    bool has_failed = true;
    for (long which = -1; has_failed; which++) {
        neap_ctx *ctx = neap_open(.device = "reference");
        neap_layer *net = neap_sequential(neap_root(ctx), "net");
        neap_embedding(net, "tokens", WIDTH, WIDTH);
        neap_batch_norm(net, "norm", WIDTH);
        neap_dropout(net, "drop", 0.1);
        neap_capture *capture = neap_capture_step(neap_sgd(net), loss_of_tokens, net);
        neap_tensor tokens = neap_from_array(ctx, NEAP_I32, NEAP_SHAPE(2), ((int32_t[]){0, 1}));
        fail_after(which);
        while (neap_step(ctx) < 2) {
            neap_replay_step(capture, &tokens, 1);
            cr_assert(neap_error(ctx) == NEAP_OK || neap_error(ctx) == NEAP_ERROR_MEMORY);
            neap_recover(ctx);
            if (neap_step(ctx) == 1) /* in the replay's way */
                neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(9));
            neap_recover(ctx);
        }
        has_failed = heap.has_failed || which < 0;
        heap.until_failure = -1;
        if (which < 0)
            end = weights_of(net);
        if (!has_weights(net, &end))
            cr_assert_fail("allocation %ld: the steps differ", which);
        close_without_leaks(ctx, which);
    }
}

struct generation {
    neap_cache *cache;
    neap_tensor x;
};

static void add_position(void *user) {
    const struct generation *generation = user;
    neap_tensor inputs[] = {generation->x, NEAP_NONE, generation->x}, y;
    neap_cache_call_many(generation->cache, inputs, 3, &y, 1);
}

Test(host_memory, each_failure_while_generating_is_an_error_and_leaks_nothing) {
    long which = 0;
    for (bool has_failed = true; has_failed; which++) {
        neap_ctx *ctx = neap_open(.device = "reference");
        neap_layer *net = neap_sequential(neap_root(ctx), "net");
        neap_attention(net, NULL, WIDTH, 1, .causal = true, .rotary = true);
        neap_route(neap_cross_attention(net, NULL, WIDTH, 1), (int[]){1}, 1);
        neap_mlp(net, NULL, WIDTH, WIDTH, .gated = true);
        struct generation generation = {.x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(BATCH, 1, WIDTH))};
        fail_after(which);
        generation.cache = neap_cache_open(net);
        add_position(&generation);
        neap_plan_work(ctx, add_position, &generation, .finds_least = false);
        neap_cache_reorder(generation.cache, neap_zeros(ctx, NEAP_I32, NEAP_SHAPE(BATCH)));
        add_position(&generation);
        has_failed = stop_failing(ctx, which);
        close_without_leaks(ctx, which);
    }
    cr_expect_gt(which, 100, "the allocations were not diverted");
}

Test(host_memory, each_failure_while_fine_tuning_is_an_error_and_leaks_nothing) {
    long which = 0;
    for (bool has_failed = true; has_failed; which++) {
        neap_ctx *ctx = neap_open(.device = "reference");
        neap_layer *net = neap_mlp(neap_root(ctx), "net", WIDTH, WIDTH);
        neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(BATCH, WIDTH)), guesses;
        neap_tensor weight = neap_weight(net, "up.weight");
        neap_tensor targets = neap_zeros(ctx, NEAP_I32, NEAP_SHAPE(BATCH));
        fail_after(which);
        neap_add_lora(net, 1, .targets = "up,down");
        neap_unfreeze_matching(net, "up");
        for (neap_reduction reduction = NEAP_REDUCE_MEAN; reduction <= NEAP_REDUCE_NONE;
             reduction++)
            neap_backward(neap_sum(neap_linear_cross_entropy(
                neap_call(net, x), weight, NEAP_NONE, targets, .predictions = &guesses,
                .chunk_rows = 1, .reduction = reduction)));
        neap_merge_lora(net);
        has_failed = stop_failing(ctx, which);
        close_without_leaks(ctx, which);
    }
    cr_expect_gt(which, 100, "the allocations were not diverted");
}

static neap_tensor two_lookups(void *net) {
    return neap_add(loss(net), loss(net));
}

Test(host_memory, a_step_that_updates_in_backward_says_so_if_it_changed_anything) {
    long which = 0, torn = 0;
    for (bool has_failed = true; has_failed; which++) {
        neap_ctx *ctx = neap_open(.device = "reference");
        neap_layer *net = neap_sequential(neap_root(ctx), "net");
        neap_embedding(net, "tokens", WIDTH, WIDTH, .sparse = true);
        neap_linear(net, "head", WIDTH, WIDTH);
        neap_optim *adam = neap_adamw(net, .update_in_backward = true, .state = NEAP_STATE_INT8);
        struct weights start = weights_of(net);
        fail_after(which);
        neap_backward(two_lookups(net));
        neap_update_stateless(adam);
        neap_train_step(adam, two_lookups, net);
        has_failed = stop_failing(ctx, which);
        bool says_so = strstr(neap_message(ctx), "partly applied") != NULL;
        torn += says_so;
        if (has_failed && (neap_recover(ctx) != NEAP_OK || has_weights(net, &start) == says_so))
            cr_assert_fail("allocation %ld: the message and the weights disagree", which);
        close_without_leaks(ctx, which);
    }
    cr_expect(torn > 0 && torn < which - 1, "%ld of %ld", torn, which);
}
