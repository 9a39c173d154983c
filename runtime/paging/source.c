/* What all sources share, and the source of zeros. */
#include "runtime/paging/source.h"

#include "runtime/context.h"
#include "runtime/hash.h"
#include "runtime/launch.h"

#include <stdlib.h>

static void make_zeros(neap_ctx *ctx, const struct source *source, const struct buffer *buffer) {
    launch_fill(ctx, &(struct fill_args){
                         .dtype = NEAP_U8, .count = (int64_t)buffer->bytes, .out = buffer->data});
}

struct source *source_of_zeros(void) {
    static const struct source_type type = {.make = make_zeros};
    static const struct source zeros = {.type = &type};
    return (struct source *)&zeros;
}

void source_release(struct source *source) {
    if (source && source->type->release)
        source->type->release(source);
}

uint64_t source_hash(neap_ctx *ctx, const struct source *source, size_t bytes) {
    if (source->type->make) /* another kind of device may round a random number differently */
        return hash_text(source->recipe, ctx->device->description);
    uint64_t hash = 0;
    char *piece = host_allocate(ctx, source->granule, 1), why[MESSAGE_BYTES];
    for (size_t done = 0; done < bytes && is_healthy(ctx); done += source->granule) {
        size_t size = bytes - done < source->granule ? bytes - done : source->granule;
        if (source->type->read(source, done, size, piece, why))
            hash = hash_bytes(hash, piece, size);
        else
            fail_at(ctx, "", NEAP_ERROR_FILE, "%s", why);
    }
    free(piece);
    return hash;
}
