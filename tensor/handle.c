/* The table of tensors, and scopes. */
#include "tensor/handle.h"

#include "tensor/context.h"
#include "tensor/stream.h"

#include <stdlib.h>

enum { PAGE_ENTRIES = 128 };

static struct tensor *entry_at(const struct handles *handles, uint32_t slot) {
    return &handles->pages[slot / PAGE_ENTRIES][slot % PAGE_ENTRIES];
}

bool handles_open(neap_ctx *ctx) {
    handles_of(ctx)->scopes = host_allocate(ctx, 1, sizeof(struct scope));
    if (!handles_of(ctx)->scopes)
        return false;
    handles_of(ctx)->scopes[0] = (struct scope){.recording = true, .internal = true};
    return true;
}

static void link_to_scope(struct tensor *tensor, int depth) {
    struct scope *scope = &handles_of(tensor->ctx)->scopes[depth];
    tensor->owner = depth;
    tensor->newer = NULL;
    tensor->older = scope->newest;
    if (scope->newest)
        scope->newest->newer = tensor;
    scope->newest = tensor;
}

struct tensor *tensor_adopt(struct tensor *tensor) {
    if (!tensor || tensor->owner < 0)
        return tensor;
    if (tensor->newer)
        tensor->newer->older = tensor->older;
    else
        handles_of(tensor->ctx)->scopes[tensor->owner].newest = tensor->older;
    if (tensor->older)
        tensor->older->newer = tensor->newer;
    tensor->owner = OWNER_LIBRARY;
    return tensor;
}

static void move_to_scope(struct tensor *tensor, int depth) {
    link_to_scope(tensor_adopt(tensor), depth);
}

static struct tensor *new_entry(neap_ctx *ctx) {
    struct handles *handles = handles_of(ctx);
    if (handles->used == UINT32_MAX) {
        fail(ctx, NEAP_ERROR_OVERFLOW, "too many tensors are alive: close scopes or drop them");
        return NULL;
    }
    if (handles->used % PAGE_ENTRIES == 0) {
        size_t count = handles->used / PAGE_ENTRIES;
        struct tensor **pages = host_grow(ctx, handles->pages, count, sizeof(struct tensor *));
        if (!pages)
            return NULL;
        handles->pages = pages;
        pages[count] = host_allocate(ctx, PAGE_ENTRIES, sizeof(struct tensor));
        if (!pages[count])
            return NULL;
    }
    struct tensor *entry = entry_at(handles, handles->used);
    entry->slot = handles->used++;
    return entry;
}

struct tensor *handle_take(neap_ctx *ctx) {
    struct handles *handles = handles_of(ctx);
    struct tensor *entry = handles->unused;
    if (entry)
        handles->unused = entry->older;
    else
        entry = new_entry(ctx);
    if (!entry)
        return NULL;
    /* Generation 0 is kept for failed handles. */
    uint32_t generation = entry->generation == UINT32_MAX ? 1 : entry->generation + 1;
    uint32_t slot = entry->slot;
    /* gcc clears a struct of this size with a string instruction, which is slower than a copy. */
    static const struct tensor blank;
    *entry = blank;
    entry->ctx = ctx;
    entry->slot = slot;
    entry->generation = generation;
    entry->is_sandboxed = ctx->sandbox != NULL;
    link_to_scope(entry, handles->depth);
    return entry;
}

void tensor_release(struct tensor *tensor) {
    if (!tensor)
        return;
    neap_ctx *ctx = tensor_adopt(tensor)->ctx;
    struct origin *origin = tensor->origin;
    buffer_release(ctx, tensor->buffer);
    buffer_release(ctx, tensor->row_indices);
    tensor->owner = OWNER_NOBODY;
    tensor->older = handles_of(ctx)->unused;
    handles_of(ctx)->unused = tensor;
    origin_release(origin);
}

struct tensor *tensor_in_slot(const neap_ctx *ctx, uint32_t slot) {
    struct tensor *entry = entry_at(handles_of(ctx), slot);
    return entry->owner == OWNER_NOBODY ? NULL : entry;
}

static struct tensor *find(neap_tensor handle) {
    if (!handle.ctx || handle.slot >= handles_of(handle.ctx)->used)
        return NULL;
    struct tensor *entry = entry_at(handles_of(handle.ctx), handle.slot);
    return entry->generation == handle.generation && entry->owner != OWNER_NOBODY ? entry : NULL;
}

struct tensor *resolve(neap_tensor handle, const char *op) {
    struct tensor *tensor = find(handle);
    if (!tensor && handle.ctx)
        fail(handle.ctx, NEAP_ERROR_HANDLE, "%s got %s%s", op,
             handle.generation == 0
                 ? "the result of a call that failed"
                 : "a stale handle: the tensor was dropped, or its scope has closed",
             handles_of(handle.ctx)->stale_hint ? handles_of(handle.ctx)->stale_hint : "");
    return tensor;
}

neap_tensor handle_of(const struct tensor *tensor) {
    return tensor ? (neap_tensor){tensor->ctx, tensor->slot, tensor->generation} : NEAP_NONE;
}

bool neap_is_none(neap_tensor x) {
    return !x.ctx;
}

bool neap_is_live(neap_tensor x) {
    return find(x) != NULL;
}

neap_tensor neap_keep(neap_tensor x) {
    struct tensor *tensor = resolve(x, "keep");
    if (is_stream(tensor))
        fail(x.ctx, NEAP_ERROR_ARGUMENT,
             "keep got a stream, which ends with its pass: read it as floats with neap_cast");
    else if (tensor && tensor->owner > 0)
        move_to_scope(tensor, 0);
    return x;
}

void neap_drop(neap_tensor x) {
    struct tensor *tensor = resolve(x, "drop");
    if (tensor && tensor->owner == OWNER_LIBRARY)
        fail(x.ctx, NEAP_ERROR_HANDLE, "drop got a tensor that belongs to a layer");
    else if (tensor && (tensor->is_sandboxed || !x.ctx->sandbox))
        tensor_release(tensor);
}

int scope_open(neap_ctx *ctx, bool recording) {
    struct handles *handles = handles_of(ctx);
    if (handles->depth == handles->deepest) {
        size_t count = (size_t)handles->deepest + 1;
        struct scope *scopes = host_grow(ctx, handles->scopes, count, sizeof *scopes);
        if (!scopes)
            return 0;
        handles->scopes = scopes;
        handles->deepest++;
    }
    handles->scopes[++handles->depth] =
        (struct scope){.id = ++handles->scope_count, .recording = recording, .internal = true};
    return handles->depth;
}

static void empty_scope(struct scope *scope) {
    while (scope->newest)
        tensor_release(scope->newest);
}

void scope_close(neap_ctx *ctx, int depth) {
    struct handles *handles = handles_of(ctx);
    for (; depth > 0 && handles->depth >= depth; handles->depth--)
        empty_scope(&handles->scopes[handles->depth]);
}

void scope_return(neap_ctx *ctx, int depth, struct tensor *const *results, int count) {
    for (int i = 0; depth > 0 && i < count; i++)
        if (results[i] && results[i]->owner >= depth)
            move_to_scope(results[i], depth - 1);
    scope_close(ctx, depth);
}

bool release_sandboxed(neap_ctx *ctx) {
    bool has_found = false;
    for (struct tensor *tensor = handles_of(ctx)->scopes[0].newest, *older; tensor;
         tensor = older) {
        older = tensor->older;
        has_found |= tensor->is_sandboxed;
        if (tensor->is_sandboxed)
            tensor_release(tensor);
    }
    return has_found;
}

bool is_recording(const neap_ctx *ctx) {
    return handles_of(ctx)->scopes[handles_of(ctx)->depth].recording;
}

neap_scope scope_open_public(neap_ctx *ctx, bool recording) {
    if (!ctx || !ctx->opened || !scope_open(ctx, recording))
        return (neap_scope){.ctx = ctx};
    struct scope *scope = &handles_of(ctx)->scopes[handles_of(ctx)->depth];
    scope->internal = false;
    return (neap_scope){ctx, scope->id};
}

neap_scope neap_scope_open(neap_ctx *ctx) {
    return scope_open_public(ctx, ctx && ctx->opened && is_recording(ctx));
}

/* 0 for a scope that never opened or may not close. */
static int depth_of(neap_scope scope) {
    if (!scope.ctx || scope.id == 0)
        return 0;
    const struct handles *handles = handles_of(scope.ctx);
    for (int depth = handles->depth; !handles->scopes[depth].internal; depth--)
        if (handles->scopes[depth].id == scope.id)
            return depth;
    fail(scope.ctx, NEAP_ERROR_HANDLE,
         "the scope has closed already, or was opened outside the running callback");
    return 0;
}

void neap_scope_close(neap_scope scope) {
    neap_scope_return(scope, NEAP_NONE);
}

neap_tensor neap_scope_return(neap_scope scope, neap_tensor result) {
    int depth = depth_of(scope);
    if (depth == 0)
        return result;
    struct tensor *tensor = result.ctx == scope.ctx ? resolve(result, "scope_return") : NULL;
    scope_return(scope.ctx, depth, &tensor, 1);
    return result;
}

void handles_close(neap_ctx *ctx) {
    struct handles *handles = handles_of(ctx);
    if (!handles->scopes)
        return;
    scope_close(ctx, 1);
    empty_scope(&handles->scopes[0]);
    for (uint32_t slot = 0; slot < handles->used; slot += PAGE_ENTRIES)
        free(entry_at(handles, slot));
    free(handles->pages);
    free(handles->scopes);
}
