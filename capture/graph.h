/* Transcripts: what a stretch of host code asked of the device, written down while it runs, so that
 * it can be asked again without that code. Captures are built on them.
 *
 * A transcript is a flat list of device calls, with cues between them. A cue repeats something that
 * the host did and that outlasts the run, such as marking a gradient as arrived. Conditions say
 * what the host's decisions rested on. Each transcribe_ call does nothing unless a transcript is
 * being written, and copies its data. */
#ifndef NEAP_CAPTURE_GRAPH_H
#define NEAP_CAPTURE_GRAPH_H

#include "capture/footprint.h"
#include "runtime/observer.h"

/* Marks the step in the keys that come from the context's while a transcript is being written.
 * Those follow the step in a playback, and keys from neap_make_key stay as they are. */
#define FOLLOWS_STEP (UINT64_C(1) << 63)

typedef void cue_function(neap_ctx *ctx, void *data);
typedef bool condition_function(const neap_ctx *ctx, const void *data);

struct cue {
    size_t position; /* how many calls come before it */
    cue_function *run;
    void *data;
    /* A barrier runs once those calls are queued. Any other cue may run before they are. */
    bool is_barrier;
    struct graph *graph; /* of the calls since the last barrier, from the first playback on */
};

struct condition {
    condition_function *holds;
    const void *data;
};

/* The bytes that a layer's state had, which the calls before `position` copied aside. */
struct backup {
    size_t position, bytes;
    void *state, *copy;
};

/* How often the outermost frame had called a layer before the run, and how often during it. */
struct call_tally {
    struct call_counter *counter;
    bool training;
    uint64_t before, during;
};

struct transcript {
    struct footprint footprint;
    struct device_call *calls;
    struct kernel_site *sites; /* of the calls; a transfer has no kind */
    struct cue *cues;
    struct condition *conditions;
    struct backup *backups;
    struct call_tally *tallies;
    size_t call_count, site_count, cue_count, condition_count, backup_count, tally_count;
    struct page *pages; /* hold what the others point at */
    size_t page_bytes;

    uint64_t id, step;
    bool has_keys;
    bool is_spoilt; /* the run did something that a playback would not */
};

/* Writes from here to transcript_end, in which the work must run in a frame of its own. `inputs`
 * and `outputs` are as for a footprint. Ending returns whether the transcript can be played. */
bool transcript_begin(neap_ctx *ctx, struct transcript *transcript, struct tensor *const *inputs,
                      int count);
bool transcript_end(neap_ctx *ctx, struct tensor *const *outputs, int count);

/* Also for one that is all zeros. */
void transcript_free(neap_ctx *ctx, struct transcript *transcript);

/* What it takes of the host's memory, roughly. */
size_t transcript_bytes(const struct transcript *transcript);

/* The number of calls so far in the transcript that is being written, or 0. */
size_t transcript_position(const neap_ctx *ctx);

void transcript_spoil(const neap_ctx *ctx);

/* `key` is NULL or lies within the arguments, and loses its mark. */
void transcribe_launch(neap_ctx *ctx, const struct kernel_kind *kind, struct device_call call,
                       size_t bytes, neap_key *key);

/* An upload's bytes become a constant. A download's destination must last as long as the
 * transcript. */
void transcribe_upload(neap_ctx *ctx, void *to, const void *host, size_t bytes);
void transcribe_download(neap_ctx *ctx, void *host, const void *from, size_t bytes);

/* A playback also waits here, and stops if a stream has overflowed. */
void transcribe_wait(neap_ctx *ctx);

/* Memory that lasts as long as the transcript, with a copy of `data`. NULL if there is none. */
void *transcript_keep(neap_ctx *ctx, const void *data, size_t bytes);

void transcribe_cue(neap_ctx *ctx, cue_function *run, const void *data, size_t bytes);
void transcribe_barrier(neap_ctx *ctx, cue_function *run, const void *data, size_t bytes);

/* Sets a flag that lasts as long as the transcript, now and in each playback. */
void set_transcribed_flag(neap_ctx *ctx, bool *flag, bool value);

/* `holds` is asked before a playback, and only while the footprint is intact. */
void transcribe_condition(neap_ctx *ctx, condition_function *holds, const void *data, size_t bytes);

void transcribe_backup(neap_ctx *ctx, struct backup backup);

/* For a call from the outermost frame, whose counts outlast the run. */
void transcribe_count(neap_ctx *ctx, struct call_counter *counter, uint64_t earlier);

#endif
