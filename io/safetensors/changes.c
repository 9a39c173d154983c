/* A list of changes, to be made all at once. */
#include "io/safetensors/changes.h"

#include "io/safetensors/streaming.h"
#include "tensor/context.h"

#include <stdlib.h>

static void copy_entry(const struct change *change) {
    reader_copy(change->reader, change->entry, change->subject, change->source);
}

static void discard(const struct change *change) {
    if (change->make == copy_entry)
        source_release(change->source);
}

void changes_add(struct changes *changes, struct change change) {
    if (!changes)
        return;
    neap_ctx *ctx = changes->reader->header.ctx;
    struct change *list = host_grow(ctx, changes->list, changes->count, sizeof *list);
    if (!list) {
        discard(&change);
        return;
    }
    changes->list = list;
    list[changes->count++] = change;
}

void changes_add_copy(struct changes *changes, struct tensor *target, const struct entry *entry) {
    changes_add(changes, (struct change){.make = copy_entry,
                                         .subject = target,
                                         .reader = changes->reader,
                                         .entry = entry,
                                         .source = entry_source(entry, target)});
}

void changes_finish(struct changes *changes) {
    for (const struct change *each = changes->list; each && each < changes->list + changes->count;
         each++)
        (is_healthy(changes->reader->header.ctx) ? each->make : discard)(each);
    free(changes->list);
}
