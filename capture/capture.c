/* Keeps a capture's recordings, and plays the one that fits a call or makes another. */
#include "capture/capture.h"

#include "capture/launch.h"
#include "capture/reservation.h"

#include <stdlib.h>

/* Past either, the recordings that were used longest ago go. */
enum { MOST_RECORDINGS = 256, MOST_HOST_BYTES = 256 << 20 };

struct layout {
    bool is_given;
    neap_dtype dtype;
    neap_shape shape;
    int64_t strides[NEAP_MAX_RANK];
};

/* What a call must share with a recording, before its graph is asked. */
struct recording_key {
    struct layout inputs[NEAP_MAX_PORTS];
    int input_count, output_count;
    uint64_t settings; /* a hash of all of them */
    int64_t variant, circumstances[CIRCUMSTANCES];
    neap_precision precision;
    bool training, has_gradients;
};

struct recording {
    struct recording *next;
    struct recording_key key;
    struct captured_graph graph;
};

static void remove_recording(neap_ctx *ctx, struct recording **link) {
    struct recording *recording = *link;
    *link = recording->next;
    graph_free(ctx, &recording->graph);
    free(recording);
}

static void remove_recordings_from(neap_ctx *ctx, struct recording **link) {
    while (*link)
        remove_recording(ctx, link);
}

static void capture_destroy(struct resource *resource) {
    neap_capture *capture = CONTAINER_OF(resource, neap_capture, resource);
    remove_recordings_from(capture->ctx, &capture->recordings);
    free(capture);
}

neap_capture *capture_new(neap_ctx *ctx, void *user) {
    neap_capture *capture = is_healthy(ctx) ? host_allocate(ctx, 1, sizeof *capture) : NULL;
    if (!capture)
        return NULL;
    *capture = (neap_capture){.ctx = ctx, .user = user};
    context_own(ctx, &capture->resource, capture_destroy);
    return capture;
}

static struct recording_key key_of(const neap_capture *capture, const struct captured_work *work) {
    struct recording_key key = {.input_count = work->inputs->count,
                                .output_count = work->output_count,
                                .settings = context_hash_settings(capture->ctx),
                                .variant = capture->variant,
                                .precision = capture->ctx->frame->precision,
                                .training = capture->ctx->frame->training,
                                .has_gradients = capture->optim && is_recording(capture->ctx)};
    memcpy(key.circumstances, work->circumstances, sizeof key.circumstances);
    for (int i = 0; i < key.input_count; i++) {
        const struct tensor *x = work->inputs->at[i];
        if (!x)
            continue;
        key.inputs[i] = (struct layout){true, x->dtype, x->shape, {0}};
        memcpy(key.inputs[i].strides, x->strides, (size_t)x->shape.rank * sizeof *x->strides);
    }
    return key;
}

static bool is_same_layout(const struct layout *a, const struct layout *b) {
    return a->is_given == b->is_given && a->dtype == b->dtype && shape_equal(a->shape, b->shape) &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

static bool is_same_key(const struct recording_key *a, const struct recording_key *b) {
    bool is_same = a->input_count == b->input_count && a->output_count == b->output_count &&
                   a->settings == b->settings && a->variant == b->variant &&
                   a->precision == b->precision && a->training == b->training &&
                   a->has_gradients == b->has_gradients &&
                   memcmp(a->circumstances, b->circumstances, sizeof a->circumstances) == 0;
    for (int i = 0; is_same && i < a->input_count; i++)
        is_same = is_same_layout(&a->inputs[i], &b->inputs[i]);
    return is_same;
}

/* Moves a recording that fits to the front, and removes on the way those that never will again. */
static bool bring_forward(neap_capture *capture, const struct recording_key *key) {
    neap_ctx *ctx = capture->ctx;
    for (struct recording **link = &capture->recordings; *link;) {
        struct recording *recording = *link;
        bool is_candidate = is_same_key(&recording->key, key);
        if (is_candidate && !footprint_is_intact(&recording->graph.footprint)) {
            remove_recording(ctx, link);
        } else if (is_candidate && graph_applies(ctx, &recording->graph)) {
            *link = recording->next;
            recording->next = capture->recordings;
            capture->recordings = recording;
            return true;
        } else {
            link = &recording->next;
        }
    }
    return false;
}

/* Returns whether the call is over, well or badly. */
static bool play(neap_capture *capture, const struct captured_work *work) {
    neap_ctx *ctx = capture->ctx;
    struct captured_graph *graph = &capture->recordings->graph;
    struct reservation reservation;
    bool has_room = reserve_footprint(ctx, &reservation, &graph->footprint, work->inputs->at);
    bool has_finished = has_room && graph_launch(ctx, graph, &work->transaction);
    reservation_release(ctx, &reservation);
    if (has_finished)
        take_outputs(ctx, &graph->footprint, work->outputs);
    if (!has_room)
        remove_recording(ctx, &capture->recordings);
    bool is_over = has_finished || !is_healthy(ctx);
    capture->replayed_calls += is_over;
    return is_over;
}

static void keep_within_limits(neap_capture *capture) {
    struct recording **link = &capture->recordings->next;
    size_t bytes = graph_bytes(&capture->recordings->graph);
    for (int count = 1; *link && count < MOST_RECORDINGS; count++, link = &(*link)->next) {
        bytes += graph_bytes(&(*link)->graph);
        if (bytes > MOST_HOST_BYTES)
            break;
    }
    remove_recordings_from(capture->ctx, link);
}

static void make_recording(neap_capture *capture, const struct recording_key *key,
                           const struct captured_work *work) {
    neap_ctx *ctx = capture->ctx;
    struct recording *recording = host_allocate(ctx, 1, sizeof *recording);
    if (!recording)
        return;
    recording->key = *key;
    bool can_be_played = false;
    if (graph_begin(ctx, &recording->graph, work->inputs->at, work->inputs->count)) {
        capture->recorded_calls++;
        transaction_run(ctx, &work->transaction);
        can_be_played = graph_end(&recording->graph, work->outputs, work->output_count);
    }
    recording->next = capture->recordings;
    capture->recordings = recording;
    if (can_be_played && context_hash_settings(ctx) == key->settings)
        keep_within_limits(capture);
    else
        remove_recording(ctx, &capture->recordings);
}

void capture_perform(neap_ctx *ctx, neap_capture *capture, const struct captured_work *work) {
    if (ctx->frame != &ctx->top_frame || lacks_values(ctx) || observer_needs(ctx).host_code) {
        if (transaction_prepare(ctx, &work->transaction))
            transaction_run(ctx, &work->transaction);
        return;
    }
    struct recording_key key = key_of(capture, work);
    bool is_over = bring_forward(capture, &key) && play(capture, work);
    if (!is_over && transaction_prepare(ctx, &work->transaction))
        make_recording(capture, &key, work);
}

void neap_set_variant(neap_capture *capture, int64_t variant) {
    if (capture)
        capture->variant = variant;
}

void neap_forget_recordings(neap_capture *capture) {
    if (!capture)
        return;
    if (capture->ctx->frame == &capture->ctx->top_frame)
        remove_recordings_from(capture->ctx, &capture->recordings);
    else
        fail(capture->ctx, NEAP_ERROR_ARGUMENT,
             "recordings cannot be forgotten while a layer or a loss is running");
}

int64_t neap_recorded_calls(const neap_capture *capture) {
    return capture ? capture->recorded_calls : 0;
}

int64_t neap_replayed_calls(const neap_capture *capture) {
    return capture ? capture->replayed_calls : 0;
}
