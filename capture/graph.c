/* Records a graph. What happens inside an effect is left out, since the effect will run again. */
#include "capture/graph.h"

#include <stdalign.h>
#include <stdlib.h>

enum { PAGE_BYTES = 1 << 14 };

struct page {
    struct page *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

/* The run has no need of its graph, so a lack of memory is no error. */
static void *or_give_up(struct captured_graph *graph, void *memory) {
    graph->is_incomplete |= !memory;
    return memory;
}

#define APPEND(graph, array, count, value)                                            \
    do {                                                                              \
        void *grown = host_grow(NULL, (graph)->array, (graph)->count, sizeof(value)); \
        if (or_give_up(graph, grown)) {                                               \
            (graph)->array = grown;                                                   \
            (graph)->array[(graph)->count++] = (value);                               \
        }                                                                             \
    } while (false)

static struct page *page_with_room(struct captured_graph *graph, size_t bytes) {
    struct page *page = graph->pages;
    if (page && page->capacity - page->used >= bytes)
        return page;
    size_t capacity = bytes > PAGE_BYTES ? bytes : PAGE_BYTES;
    page = or_give_up(graph, calloc(1, sizeof *page + capacity));
    if (!page)
        return NULL;
    page->next = graph->pages;
    page->capacity = capacity;
    graph->pages = page;
    graph->page_bytes += capacity;
    return page;
}

/* A copy that lasts as long as the graph, or NULL. */
static void *keep(struct captured_graph *graph, const void *data, size_t bytes) {
    size_t padded = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct page *page = page_with_room(graph, padded);
    if (!page)
        return NULL;
    char *copy = page->bytes + page->used;
    page->used += padded;
    return bytes > 0 ? memcpy(copy, data, bytes) : copy;
}

/* NULL inside an effect. */
static struct captured_graph *listening(struct observer *observer) {
    struct captured_graph *graph = CONTAINER_OF(observer, struct captured_graph, observer);
    return graph->ctx->is_in_effect ? NULL : graph;
}

static void add_effect(struct captured_graph *graph, struct effect effect) {
    effect.data = keep(graph, effect.data, effect.bytes);
    struct recorded_effect recorded = {.position = graph->call_count, .effect = effect};
    APPEND(graph, effects, effect_count, recorded);
}

static void add_call(struct captured_graph *graph, struct device_call call,
                     struct kernel_site site) {
    APPEND(graph, calls, call_count, call);
    APPEND(graph, sites, site_count, site);
}

static void note_allocation(struct observer *self, const struct extent *extent) {
    if (listening(self))
        footprint_add_extent(&listening(self)->footprint, extent);
}

static void note_use(struct observer *self, neap_tensor x) {
    struct external_tensor *external =
        listening(self) ? footprint_find(&listening(self)->footprint, x) : NULL;
    if (external)
        external->is_used = true;
}

struct moving_key {
    neap_key *key;
    uint64_t lead; /* over the context's step */
};

static void move_key(neap_ctx *ctx, void *data) {
    const struct moving_key *moving = data;
    moving->key->step = ctx->top_frame.key.step + moving->lead;
}

static void note_launch(struct observer *self, const struct kernel_kind *kind,
                        struct device_call call) {
    struct captured_graph *graph = listening(self);
    if (!graph)
        return;
    size_t bytes = kind->bytes_in_use ? kind->bytes_in_use(call.args) : kind->argument_bytes;
    char *args = keep(graph, call.args, bytes);
    if (args && call.varies) {
        neap_key *key = (void *)(args + kind->key_offset);
        struct moving_key moving = {key, key->step - graph->step};
        add_effect(graph,
                   (struct effect){.run = move_key, .data = &moving, .bytes = sizeof moving});
        graph->has_keys = true;
    }
    call.args = args;
    add_call(graph, call, kernel_site(graph->ctx, kind));
}

/* An upload's bytes become a constant. A download's destination must outlast the graph. */
static void note_transfer(struct observer *self, struct transfer transfer) {
    struct captured_graph *graph = listening(self);
    if (!graph)
        return;
    if (transfer.is_upload)
        transfer.from = keep(graph, transfer.from, transfer.bytes);
    struct device_call call = {.run = run_transfer,
                               .args = keep(graph, &transfer, sizeof transfer)};
    add_call(graph, call, (struct kernel_site){0});
}

/* What concerns a tensor that ends within the run is of no matter afterwards. */
static bool outlasts_run(struct captured_graph *graph, neap_tensor subject) {
    return graph && (neap_is_none(subject) || footprint_find(&graph->footprint, subject));
}

static void note_effect(struct observer *self, const struct effect *effect) {
    if (outlasts_run(listening(self), effect->subject))
        add_effect(listening(self), *effect);
}

/* Of the conditions on one tensor, the later ones follow from the first and from the effects. */
static void note_condition(struct observer *self, const struct condition *given) {
    struct captured_graph *graph = listening(self);
    if (!outlasts_run(graph, given->subject))
        return;
    struct external_tensor *external = footprint_find(&graph->footprint, given->subject);
    if (external && external->has_condition)
        return;
    if (external)
        external->is_used = external->has_condition = true;
    struct condition condition = *given;
    condition.data = keep(graph, given->data, given->bytes);
    APPEND(graph, conditions, condition_count, condition);
}

static void note_backup(struct observer *self, const struct backup *backup) {
    struct captured_graph *graph = listening(self);
    if (!outlasts_run(graph, backup->state))
        return;
    struct recorded_backup recorded = {graph->call_count, *backup};
    APPEND(graph, backups, backup_count, recorded);
}

static void note_count(struct observer *self, struct call_counter *counter, uint64_t earlier) {
    struct captured_graph *graph = listening(self);
    if (!graph)
        return;
    struct call_tally first = {counter, graph->ctx->frame->training, .before = earlier,
                               .during = 1};
    for (size_t i = 0; i < graph->tally_count; i++) {
        struct call_tally *tally = &graph->tallies[i];
        if (tally->counter == counter && tally->training == first.training) {
            tally->during++;
            return;
        }
    }
    APPEND(graph, tallies, tally_count, first);
}

static void note_host_access(struct observer *self, const void *state) {
    if (listening(self))
        listening(self)->is_incomplete = true;
}

static void refuse_crossing(struct observer *self, enum crossing crossing) {
    neap_ctx *ctx = listening(self) ? listening(self)->ctx : NULL;
    if (crossing == CROSSING_READ)
        fail_op(ctx, NEAP_ERROR_ARGUMENT,
                "cannot read a value inside a capture, because a replay runs only kernels and the "
                "host would never see it again: make the tensor an output");
    else if (crossing == CROSSING_FETCH)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "a batch cannot be fetched inside a capture, because every replay would see the same "
             "one: fetch it before, and pass it as an input");
    else if (crossing == CROSSING_SHARE)
        fail_op(ctx, NEAP_ERROR_ARGUMENT,
                "cannot run inside a capture, because a replay runs only kernels: make the tensor "
                "an input or an output");
    else
        note_host_access(self, NULL);
}

static const struct observer_type recorder = {.allocated = note_allocation,
                                              .used = note_use,
                                              .launching = note_launch,
                                              .transferring = note_transfer,
                                              .effect = note_effect,
                                              .condition = note_condition,
                                              .backup = note_backup,
                                              .counted = note_count,
                                              .host_access = note_host_access,
                                              .crossing = refuse_crossing,
                                              .needs_still_arena = true};

bool graph_begin(neap_ctx *ctx, struct captured_graph *graph, struct tensor *const *inputs,
                 int count) {
    *graph = (struct captured_graph){.ctx = ctx, .step = ctx->top_frame.key.step};
    if (!footprint_begin(ctx, &graph->footprint, inputs, count))
        return false;
    observer_add(ctx, &graph->observer, &recorder);
    ctx->top_frame.key.step |= STEP_MARK;
    return true;
}

static void do_nothing(neap_ctx *ctx, void *data) {
}

bool graph_end(struct captured_graph *graph, struct tensor *const *outputs, int count) {
    neap_ctx *ctx = graph->ctx;
    add_effect(graph, (struct effect){.run = do_nothing, .is_barrier = true});
    observer_remove(ctx, &graph->observer);
    ctx->top_frame.key.step = graph->step;
    return footprint_end(ctx, &graph->footprint, outputs, count) && !graph->is_incomplete;
}

void graph_free(neap_ctx *ctx, struct captured_graph *graph) {
    for (size_t i = 0; i < graph->effect_count; i++)
        if (graph->effects[i].graph)
            ctx->device->backend->close_graph(ctx->device, graph->effects[i].graph);
    while (graph->pages) {
        struct page *page = graph->pages;
        graph->pages = page->next;
        free(page);
    }
    footprint_free(&graph->footprint);
    free(graph->calls);
    free(graph->sites);
    free(graph->effects);
    free(graph->conditions);
    free(graph->backups);
    free(graph->tallies);
}

size_t graph_bytes(const struct captured_graph *graph) {
    return graph->page_bytes + graph->call_count * sizeof *graph->calls +
           graph->site_count * sizeof *graph->sites + graph->effect_count * sizeof *graph->effects;
}
