/* What the parts of the template engine share. All their memory comes from a pool, so an error
 * simply jumps back to the caller of template.h. */
#ifndef NEAP_DATA_TEMPLATE_MACHINE_H
#define NEAP_DATA_TEMPLATE_MACHINE_H

#include "data/template/template.h"

#include <setjmp.h>
#include <time.h>

struct pool {
    struct pool_block *newest;
    size_t used, total; /* of the newest block, and of all */
};

void pool_free(struct pool *pool);

/* The state of one parsing or rendering. */
struct machine {
    neap_ctx *ctx;
    const char *name, *occasion;
    struct pool *pool;
    time_t now;
    int line, depth;
    int64_t steps;
    jmp_buf escape;
};

_Noreturn void stop(struct machine *machine, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

_Noreturn void stop_for_memory(struct machine *machine);

/* Zeroed. */
void *take(struct machine *machine, size_t count, size_t size);

/* Counts steps, and the bytes that they read, against the limit. */
void spend(struct machine *machine, size_t steps, size_t bytes);

/* Counts a level of recursion, until `depth` is lowered again. */
void descend(struct machine *machine);

/* Text that grows in the pool. */
struct text {
    char *at;
    size_t length, room;
};

void put(struct machine *machine, struct text *text, struct string more);

static inline void put_text(struct machine *machine, struct text *text, const char *more) {
    put(machine, text, string_of(more));
}

static inline struct string text_so_far(const struct text *text) {
    return (struct string){text->at ? text->at : "", text->length};
}

#endif
