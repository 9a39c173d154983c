/* The linker sends the library's calls of each function F to __wrap_F. */
#include "tests/allocation/heap.h"

#include "runtime/memory/arena.h"

#include <errno.h>
#include <iconv.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

static struct {
    long chosen, until_failure; /* negative for never */
    long live;                  /* blocks, mappings and converters */
    uint64_t descriptors;       /* the first few that were free at the start */
    bool has_failed, lacks_addresses;
} heap = {.chosen = -1, .until_failure = -1};

static bool may_allocate(void) {
    if (heap.until_failure < 0 || heap.until_failure-- > 0)
        return true;
    heap.has_failed = true;
    errno = ENOMEM;
    return false;
}

static void *counted(void *memory) {
    heap.live += memory != NULL;
    return memory;
}

static void *counted_if_new(void *memory, bool is_new) {
    return is_new ? counted(memory) : memory;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, performance-no-int-to-ptr) */
#define DIVERT(result, name, parameters) \
    result __real_##name parameters;     \
    result __wrap_##name parameters;     \
    result __wrap_##name parameters

DIVERT(void *, malloc, (size_t bytes)) {
    return may_allocate() ? counted(__real_malloc(bytes)) : NULL;
}

DIVERT(void *, calloc, (size_t count, size_t size)) {
    return may_allocate() ? counted(__real_calloc(count, size)) : NULL;
}

DIVERT(void *, realloc, (void *old, size_t bytes)) {
    return may_allocate() ? counted_if_new(__real_realloc(old, bytes), !old) : NULL;
}

DIVERT(void *, reallocarray, (void *old, size_t count, size_t size)) {
    return may_allocate() ? counted_if_new(__real_reallocarray(old, count, size), !old) : NULL;
}

DIVERT(char *, strdup, (const char *text)) {
    return may_allocate() ? counted(__real_strdup(text)) : NULL;
}

DIVERT(void, free, (void *memory)) {
    heap.live -= memory != NULL;
    __real_free(memory);
}

DIVERT(iconv_t, iconv_open, (const char *to, const char *from)) {
    return may_allocate() ? counted(__real_iconv_open(to, from)) : (iconv_t)-1;
}

DIVERT(int, iconv_close, (iconv_t converter)) {
    heap.live--;
    return __real_iconv_close(converter);
}

/* The headers rename mmap to this. The library asks again for less, so a refusal must last. */
DIVERT(void *, mmap64, (void *at, size_t bytes, int access, int flags, int file, off_t offset)) {
    heap.lacks_addresses = heap.lacks_addresses || !may_allocate();
    if (heap.lacks_addresses)
        return MAP_FAILED;
    void *range = __real_mmap64(at, bytes, access, flags, file, offset);
    heap.live += range != MAP_FAILED;
    return range;
}

DIVERT(int, munmap, (void *at, size_t bytes)) {
    heap.live--;
    return __real_munmap(at, bytes);
}

DIVERT(int, mprotect, (void *at, size_t bytes, int access)) {
    return may_allocate() ? __real_mprotect(at, bytes, access) : -1;
}

/* As if the budget were used up. A dry run has no budget. */
DIVERT(struct extent *, arena_allocate,
       (struct arena * arena, size_t bytes, neap_memory_kind kind, size_t *needed)) {
    if (arena->device->stand_in || may_allocate())
        return __real_arena_allocate(arena, bytes, kind, needed);
    *needed = arena->capacity + bytes;
    return NULL;
}

static void *allocate_for_zlib(void *user, unsigned count, unsigned size) {
    return __wrap_calloc(count, size);
}

static void free_for_zlib(void *user, void *memory) {
    __wrap_free(memory);
}

DIVERT(int, inflateInit2_, (z_stream * stream, int window, const char *version, int size)) {
    stream->zalloc = allocate_for_zlib;
    stream->zfree = free_for_zlib;
    return __real_inflateInit2_(stream, window, version, size);
}

/* As one allocation: Jansson's parser runs off its buffer if only that one fails to grow. */
DIVERT(json_t *, json_loadb, (const char *text, size_t length, size_t flags, json_error_t *error)) {
    if (!may_allocate())
        return NULL;
    long left = pause_failing();
    json_t *value = __real_json_loadb(text, length, flags, error);
    resume_failing(left);
    return value;
}

__attribute__((constructor)) static void divert_jansson(void) {
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
}
/* NOLINTEND(bugprone-reserved-identifier, performance-no-int-to-ptr) */

/* Descriptors are dealt from the lowest, so a leaked one is near the lowest that is free. */
static uint64_t free_descriptors(void) {
    enum { CHECKED = 4 };
    uint64_t set = 0;
    int probes[CHECKED];
    for (int i = 0; i < CHECKED; i++)
        set = set << 16 | (uint16_t)(probes[i] = dup(STDERR_FILENO));
    for (int i = 0; i < CHECKED; i++)
        close(probes[i]);
    return set;
}

void fail_after(long allocations) {
    if (!heap.descriptors)
        heap.descriptors = free_descriptors();
    heap.chosen = heap.until_failure = allocations;
    heap.has_failed = false;
}

bool has_failed(void) {
    return heap.has_failed;
}

long pause_failing(void) {
    long left = heap.until_failure;
    heap.until_failure = -1;
    return left;
}

void resume_failing(long left) {
    heap.until_failure = left;
}

bool stop_failing(void) {
    pause_failing();
    heap.lacks_addresses = false;
    return heap.has_failed;
}

void fail_test(const neap_ctx *ctx, const char *fact) {
    cr_assert_fail("allocation %ld: not so that %s; the message is '%s'", heap.chosen, fact,
                   ctx ? neap_message(ctx) : "");
}

void require_report(const neap_ctx *ctx) {
    /* A device that cannot open has its own status. */
    bool is_out_of_memory =
        neap_error(ctx) == NEAP_ERROR_MEMORY ||
        (neap_error(ctx) == NEAP_ERROR_DEVICE && strstr(neap_message(ctx), "out of memory"));
    REQUIRE(ctx, heap.has_failed ? is_out_of_memory : neap_error(ctx) == NEAP_OK);
}

void close_without_leaks(neap_ctx *ctx) {
    neap_close(ctx);
    REQUIRE(NULL, heap.live == 0 && free_descriptors() == heap.descriptors);
}
