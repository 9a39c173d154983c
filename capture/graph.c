/* Writes transcripts. */
#include "capture/graph.h"

#include <stdalign.h>
#include <stdlib.h>

enum { PAGE_BYTES = 1 << 14 };

struct page {
    struct page *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

/* The run has no need of its transcript, so lack of memory spoils that and is no error. */
static void *or_spoil(struct transcript *transcript, void *memory) {
    transcript->is_spoilt |= !memory;
    return memory;
}

#define APPEND(transcript, array, count, value)                                                 \
    do {                                                                                        \
        void *grown = host_grow(NULL, (transcript)->array, (transcript)->count, sizeof(value)); \
        if (or_spoil(transcript, grown)) {                                                      \
            (transcript)->array = grown;                                                        \
            (transcript)->array[(transcript)->count++] = (value);                               \
        }                                                                                       \
    } while (false)

bool transcript_begin(neap_ctx *ctx, struct transcript *transcript, struct tensor *const *inputs,
                      int count) {
    *transcript = (struct transcript){.id = ++ctx->frame_count, .step = ctx->top_frame.key.step};
    if (!footprint_begin(ctx, &transcript->footprint, inputs, count))
        return false;
    ctx->transcript = transcript;
    ctx->top_frame.key.step |= FOLLOWS_STEP;
    return true;
}

static void do_nothing(neap_ctx *ctx, void *data) {
    (void)ctx, (void)data;
}

bool transcript_end(neap_ctx *ctx, struct tensor *const *outputs, int count) {
    struct transcript *transcript = ctx->transcript;
    transcribe_barrier(ctx, do_nothing, NULL, 0);
    ctx->transcript = NULL;
    ctx->top_frame.key.step = transcript->step;
    return footprint_end(ctx, &transcript->footprint, outputs, count) && !transcript->is_spoilt;
}

void transcript_free(neap_ctx *ctx, struct transcript *transcript) {
    for (size_t i = 0; i < transcript->cue_count; i++)
        if (transcript->cues[i].graph)
            ctx->device->backend->close_graph(ctx->device, transcript->cues[i].graph);
    while (transcript->pages) {
        struct page *page = transcript->pages;
        transcript->pages = page->next;
        free(page);
    }
    footprint_free(&transcript->footprint);
    free(transcript->calls);
    free(transcript->sites);
    free(transcript->cues);
    free(transcript->conditions);
    free(transcript->backups);
    free(transcript->tallies);
}

size_t transcript_bytes(const struct transcript *transcript) {
    return transcript->page_bytes + transcript->call_count * sizeof *transcript->calls +
           transcript->site_count * sizeof *transcript->sites +
           transcript->cue_count * sizeof *transcript->cues;
}

size_t transcript_position(const neap_ctx *ctx) {
    return ctx->transcript ? ctx->transcript->call_count : 0;
}

void transcript_spoil(const neap_ctx *ctx) {
    if (ctx->transcript)
        ctx->transcript->is_spoilt = true;
}

static struct page *page_with_room(struct transcript *transcript, size_t bytes) {
    struct page *page = transcript->pages;
    if (page && page->capacity - page->used >= bytes)
        return page;
    size_t capacity = bytes > PAGE_BYTES ? bytes : PAGE_BYTES;
    page = or_spoil(transcript, calloc(1, sizeof *page + capacity));
    if (!page)
        return NULL;
    page->next = transcript->pages;
    page->capacity = capacity;
    transcript->pages = page;
    transcript->page_bytes += capacity;
    return page;
}

void *transcript_keep(neap_ctx *ctx, const void *data, size_t bytes) {
    size_t padded = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    struct page *page = ctx->transcript ? page_with_room(ctx->transcript, padded) : NULL;
    if (!page)
        return NULL;
    char *copy = page->bytes + page->used;
    page->used += padded;
    return bytes > 0 ? memcpy(copy, data, bytes) : copy;
}

static void add_cue(neap_ctx *ctx, struct cue cue, const void *data, size_t bytes) {
    cue.position = transcript_position(ctx);
    cue.data = transcript_keep(ctx, data, bytes);
    if (cue.data)
        APPEND(ctx->transcript, cues, cue_count, cue);
}

void transcribe_cue(neap_ctx *ctx, cue_function *run, const void *data, size_t bytes) {
    add_cue(ctx, (struct cue){.run = run}, data, bytes);
}

void transcribe_barrier(neap_ctx *ctx, cue_function *run, const void *data, size_t bytes) {
    add_cue(ctx, (struct cue){.run = run, .is_barrier = true}, data, bytes);
}

struct moving_key {
    neap_key *key;
    uint64_t lead; /* over the context's step */
};

static void move_key(neap_ctx *ctx, void *data) {
    const struct moving_key *moving = data;
    moving->key->step = ctx->top_frame.key.step + moving->lead;
}

void transcribe_launch(neap_ctx *ctx, const struct kernel_kind *kind, struct device_call call,
                       size_t bytes, neap_key *key) {
    struct transcript *transcript = ctx->transcript;
    if (!transcript)
        return;
    call.varies = key && (key->step & FOLLOWS_STEP);
    if (call.varies)
        key->step &= ~FOLLOWS_STEP;
    char *args = transcript_keep(ctx, call.args, bytes);
    if (args && call.varies) {
        struct moving_key moving = {(void *)(args + ((char *)key - (const char *)call.args)),
                                    key->step - transcript->step};
        transcribe_cue(ctx, move_key, &moving, sizeof moving);
        transcript->has_keys = true;
    }
    call.args = args;
    struct kernel_site site = kind ? kernel_site(ctx, kind) : (struct kernel_site){0};
    APPEND(transcript, calls, call_count, call);
    APPEND(transcript, sites, site_count, site);
}

struct transfer {
    void *to;
    const void *from;
    size_t bytes;
};

static void run_upload(struct device *device, const void *args, void *scratch) {
    const struct transfer *transfer = args;
    (void)scratch;
    device->backend->upload(device, transfer->to, transfer->from, transfer->bytes);
}

static void run_download(struct device *device, const void *args, void *scratch) {
    const struct transfer *transfer = args;
    (void)scratch;
    device->backend->download(device, transfer->to, transfer->from, transfer->bytes);
}

void transcribe_upload(neap_ctx *ctx, void *to, const void *host, size_t bytes) {
    struct transfer transfer = {to, transcript_keep(ctx, host, bytes), bytes};
    transcribe_launch(ctx, NULL, (struct device_call){.run = run_upload, .args = &transfer},
                      sizeof transfer, NULL);
}

void transcribe_download(neap_ctx *ctx, void *host, const void *from, size_t bytes) {
    struct transfer transfer = {host, from, bytes};
    transcribe_launch(ctx, NULL, (struct device_call){.run = run_download, .args = &transfer},
                      sizeof transfer, NULL);
}

static void wait_for_device(neap_ctx *ctx, void *data) {
    ctx->sync.expects_overflow = *(const bool *)data;
    context_synchronize(ctx);
    ctx->sync.expects_overflow = false;
}

void transcribe_wait(neap_ctx *ctx) {
    transcribe_barrier(ctx, wait_for_device, &ctx->sync.expects_overflow, sizeof(bool));
}

struct flag_setting {
    bool *flag, value;
};

static void set_flag(neap_ctx *ctx, void *data) {
    const struct flag_setting *setting = data;
    (void)ctx;
    *setting->flag = setting->value;
}

void set_transcribed_flag(neap_ctx *ctx, bool *flag, bool value) {
    *flag = value;
    transcribe_cue(ctx, set_flag, &(struct flag_setting){flag, value}, sizeof(struct flag_setting));
}

void transcribe_condition(neap_ctx *ctx, condition_function *holds, const void *data,
                          size_t bytes) {
    struct condition condition = {holds, transcript_keep(ctx, data, bytes)};
    if (condition.data)
        APPEND(ctx->transcript, conditions, condition_count, condition);
}

void transcribe_backup(neap_ctx *ctx, struct backup backup) {
    if (ctx->transcript)
        APPEND(ctx->transcript, backups, backup_count, backup);
}

void transcribe_count(neap_ctx *ctx, struct call_counter *counter, uint64_t earlier) {
    struct transcript *transcript = ctx->transcript;
    if (!transcript)
        return;
    struct call_tally first = {counter, ctx->frame->training, .before = earlier, .during = 1};
    for (size_t i = 0; i < transcript->tally_count; i++) {
        struct call_tally *tally = &transcript->tallies[i];
        if (tally->counter == counter && tally->training == first.training) {
            tally->during++;
            return;
        }
    }
    APPEND(transcript, tallies, tally_count, first);
}
