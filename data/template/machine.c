/* The template engine's memory, limits and errors. */
#include "data/template/machine.h"

#include "runtime/context.h"

#include <stdarg.h>
#include <stdlib.h>

enum { BLOCK_BYTES = 1 << 16, BYTES_IN_A_STEP = 16 };

struct pool_block {
    struct pool_block *older;
    size_t room;
    max_align_t bytes[];
};

void pool_free(struct pool *pool) {
    while (pool->newest) {
        struct pool_block *block = pool->newest;
        pool->newest = block->older;
        free(block);
    }
    *pool = (struct pool){0};
}

void stop(struct machine *machine, const char *format, ...) {
    char text[MESSAGE_BYTES / 2];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (machine->occasion)
        fail_at(machine->ctx, machine->occasion, NEAP_ERROR_FILE, "line %d of %s %s", machine->line,
                machine->name, text);
    longjmp(machine->escape, 1);
}

void stop_for_memory(struct machine *machine) {
    fail(machine->ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
    longjmp(machine->escape, 1);
}

void *take(struct machine *machine, size_t count, size_t size) {
    struct pool *pool = machine->pool;
    if (count > MOST_TEMPLATE_MEMORY || count * size + pool->total > MOST_TEMPLATE_MEMORY)
        stop(machine, "needs more than the limit of %d MiB", MOST_TEMPLATE_MEMORY >> 20);
    size_t bytes = count * size + -(count * size) % sizeof(double);
    if (!pool->newest || bytes > pool->newest->room - pool->used) {
        size_t room = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
        struct pool_block *block = malloc(sizeof *block + room);
        if (!block)
            stop_for_memory(machine);
        *block = (struct pool_block){pool->newest, room};
        *pool = (struct pool){block, 0, pool->total + room};
    }
    pool->used += bytes;
    return memset((char *)pool->newest->bytes + pool->used - bytes, 0, bytes);
}

void spend(struct machine *machine, size_t steps, size_t bytes) {
    machine->steps += (int64_t)(steps + bytes / BYTES_IN_A_STEP);
    if (machine->steps > MOST_TEMPLATE_STEPS)
        stop(machine, "takes more than the limit of %d steps", MOST_TEMPLATE_STEPS);
}

void descend(struct machine *machine) {
    spend(machine, 1, 0);
    if (++machine->depth > MOST_TEMPLATE_DEPTH)
        stop(machine, "nests more deeply than the limit of %d", MOST_TEMPLATE_DEPTH);
}

void put(struct machine *machine, struct text *text, struct string more) {
    if (more.length == 0)
        return;
    if (more.length > text->room - text->length) {
        text->room = 2 * text->length + more.length;
        char *grown = take(machine, text->room, 1);
        text->at = memcpy(grown, text_so_far(text).at, text->length);
    }
    memcpy(text->at + text->length, more.at, more.length);
    text->length += more.length;
}
