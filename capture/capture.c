/* Keeps a capture's recordings, and plays the one that fits a call or makes another. */
#include "capture/capture.h"

#include "capture/launch.h"
#include "capture/reservation.h"
#include "layers/tree/state.h"
#include "reversible/engine/retry.h"

#include <stdlib.h>

/* Past either, the recordings that were used longest ago go. */
enum { MOST_RECORDINGS = 256, MOST_HOST_BYTES = 256 << 20 };

struct layout {
    bool is_given;
    neap_dtype dtype;
    neap_shape shape;
    int64_t strides[NEAP_MAX_RANK];
};

/* What a call must share with a recording, before its transcript is asked. */
struct occasion {
    struct layout inputs[NEAP_MAX_PORTS];
    int input_count, output_count;
    uint64_t revision;
    int64_t variant, circumstances[CIRCUMSTANCES];
    neap_precision precision;
    bool training, has_gradients;
};

struct recording {
    struct recording *next;
    struct occasion occasion;
    struct transcript transcript;
};

static void remove_recording(neap_ctx *ctx, struct recording **link) {
    struct recording *recording = *link;
    *link = recording->next;
    transcript_free(ctx, &recording->transcript);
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

static struct occasion occasion_of(const neap_capture *capture, const struct captured_work *work) {
    struct occasion occasion = {.input_count = work->inputs->count,
                                .output_count = work->output_count,
                                .revision = capture->ctx->revision,
                                .variant = capture->variant,
                                .precision = capture->ctx->frame->precision,
                                .training = capture->ctx->frame->training,
                                .has_gradients = capture->optim && is_recording(capture->ctx)};
    memcpy(occasion.circumstances, work->circumstances, sizeof occasion.circumstances);
    for (int i = 0; i < occasion.input_count; i++) {
        const struct tensor *x = work->inputs->at[i];
        if (!x)
            continue;
        occasion.inputs[i] = (struct layout){true, x->dtype, x->shape, {0}};
        memcpy(occasion.inputs[i].strides, x->strides, (size_t)x->shape.rank * sizeof *x->strides);
    }
    return occasion;
}

static bool is_same_layout(const struct layout *a, const struct layout *b) {
    return a->is_given == b->is_given && a->dtype == b->dtype && shape_equal(a->shape, b->shape) &&
           memcmp(a->strides, b->strides, sizeof a->strides) == 0;
}

static bool is_same_occasion(const struct occasion *a, const struct occasion *b) {
    bool is_same = a->input_count == b->input_count && a->output_count == b->output_count &&
                   a->revision == b->revision && a->variant == b->variant &&
                   a->precision == b->precision && a->training == b->training &&
                   a->has_gradients == b->has_gradients &&
                   memcmp(a->circumstances, b->circumstances, sizeof a->circumstances) == 0;
    for (int i = 0; is_same && i < a->input_count; i++)
        is_same = is_same_layout(&a->inputs[i], &b->inputs[i]);
    return is_same;
}

/* Moves a recording that fits to the front, and removes on the way those that never will again. */
static bool bring_forward(neap_capture *capture, const struct occasion *occasion) {
    neap_ctx *ctx = capture->ctx;
    for (struct recording **link = &capture->recordings; *link;) {
        struct recording *recording = *link;
        bool is_candidate = is_same_occasion(&recording->occasion, occasion);
        if (is_candidate && !footprint_is_intact(&recording->transcript.footprint)) {
            remove_recording(ctx, link);
        } else if (is_candidate && playback_applies(ctx, &recording->transcript)) {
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

static bool is_kept(const neap_ctx *ctx, const struct captured_work *work) {
    return is_healthy(ctx) && (!work->is_kept || work->is_kept(work->user));
}

static void run(neap_ctx *ctx, const struct captured_work *work) {
    size_t mark = journal_open(ctx);
    work->run(work->user);
    journal_close(ctx, mark, is_kept(ctx, work));
}

/* A playback that overflows is undone, and the function is left to meet the overflow itself. */
static bool play_claimed(neap_ctx *ctx, struct transcript *transcript,
                         const struct captured_work *work) {
    size_t mark = journal_open(ctx), made;
    bool has_finished = playback_run(ctx, transcript, &made);
    if (!has_finished)
        abandon_attempt(ctx);
    bool keeps_changes = has_finished && is_kept(ctx, work);
    if (!keeps_changes)
        playback_undo(ctx, transcript, made);
    journal_close(ctx, mark, keeps_changes);
    return has_finished;
}

/* Returns whether the call is over, well or badly. */
static bool play(neap_capture *capture, const struct captured_work *work) {
    neap_ctx *ctx = capture->ctx;
    struct transcript *transcript = &capture->recordings->transcript;
    struct claim claim;
    bool has_room = claim_footprint(ctx, &claim, &transcript->footprint, work->inputs->at);
    bool has_finished = has_room && play_claimed(ctx, transcript, work);
    claim_release(ctx, &claim);
    if (has_finished)
        claim_outputs(ctx, &transcript->footprint, work->outputs);
    if (!has_room)
        remove_recording(ctx, &capture->recordings);
    bool is_over = has_finished || !is_healthy(ctx);
    capture->replayed_calls += is_over;
    return is_over;
}

static void keep_within_limits(neap_capture *capture) {
    struct recording **link = &capture->recordings->next;
    size_t bytes = transcript_bytes(&capture->recordings->transcript);
    for (int count = 1; *link && count < MOST_RECORDINGS; count++, link = &(*link)->next) {
        bytes += transcript_bytes(&(*link)->transcript);
        if (bytes > MOST_HOST_BYTES)
            break;
    }
    remove_recordings_from(capture->ctx, link);
}

static void record(neap_capture *capture, const struct occasion *occasion,
                   const struct captured_work *work) {
    neap_ctx *ctx = capture->ctx;
    struct recording *recording = host_allocate(ctx, 1, sizeof *recording);
    if (!recording)
        return;
    recording->occasion = *occasion;
    bool can_be_played = false;
    if (transcript_begin(ctx, &recording->transcript, work->inputs->at, work->inputs->count)) {
        capture->recorded_calls++;
        run(ctx, work);
        can_be_played = transcript_end(ctx, work->outputs, work->output_count);
    }
    recording->next = capture->recordings;
    capture->recordings = recording;
    if (can_be_played && ctx->revision == occasion->revision)
        keep_within_limits(capture);
    else
        remove_recording(ctx, &capture->recordings);
}

static bool prepare(const neap_ctx *ctx, const struct captured_work *work) {
    if (work->prepare)
        work->prepare(work->user);
    return is_healthy(ctx);
}

void capture_perform(neap_ctx *ctx, neap_capture *capture, const struct captured_work *work) {
    if (!capture || ctx->frame != &ctx->top_frame || is_dry(ctx) || observers_follow_arena(ctx)) {
        if (prepare(ctx, work))
            run(ctx, work);
        return;
    }
    struct occasion occasion = occasion_of(capture, work);
    bool is_over = bring_forward(capture, &occasion) && play(capture, work);
    if (!is_over && prepare(ctx, work))
        record(capture, &occasion, work);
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
