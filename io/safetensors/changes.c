/* A list of changes, to be made all at once. */
#include "io/safetensors/changes.h"

#include "tensor/context.h"

#include <stdlib.h>

void changes_add(struct changes *changes, struct change change) {
    if (!changes)
        return;
    neap_ctx *ctx = changes->reader->header.ctx;
    struct change *list = host_grow(ctx, changes->list, changes->count, sizeof *list);
    if (!list)
        return;
    changes->list = list;
    list[changes->count++] = change;
}

static void copy_entry(const struct change *change) {
    reader_copy(change->reader, change->entry, change->subject);
}

void changes_add_copy(struct changes *changes, struct tensor *target, const struct entry *entry) {
    changes_add(changes, (struct change){.make = copy_entry,
                                         .subject = target,
                                         .reader = changes->reader,
                                         .entry = entry});
}

void changes_finish(struct changes *changes) {
    for (size_t i = 0; i < changes->count && is_healthy(changes->reader->header.ctx); i++)
        changes->list[i].make(&changes->list[i]);
    free(changes->list);
}
