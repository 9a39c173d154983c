/* Builds and frees the tree of layers, and finds layers in it. */
#include "layers/tree/tree.h"

#include "autodiff/variable.h"
#include "runtime/hash.h"

#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdlib.h>

enum { LONGEST_NAME = 255 };

static const struct layer_type module_type = {.name = "module"};

neap_ctx *layer_healthy_context(const neap_layer *layer) {
    return layer && is_healthy(layer->ctx) ? layer->ctx : NULL;
}

/* Children are found by the addresses of their `name` fields. */
static int compare_children(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void forget_name(neap_layer *layer) {
    tdelete(&layer->name, &layer->parent->children_by_name, compare_children);
}

static void layer_free(neap_layer *layer) {
    if (!layer)
        return;
    for (int i = 0; i < layer->child_count; i++) {
        forget_name(layer->children[i]);
        layer_free(layer->children[i]);
    }
    members_free(layer);
    free(layer->children);
    free(layer->path);
    free(layer);
}

static neap_layer *layer_allocate(neap_ctx *ctx, const char *parent_path, const char *name,
                                  const struct layer_type *type) {
    size_t path_bytes = strlen(parent_path) + strlen(name) + 2;
    neap_layer *layer = host_allocate(ctx, 1, sizeof *layer + type->data_bytes);
    char *path = host_allocate(ctx, path_bytes, 1);
    if (!layer || !path) {
        free(layer);
        free(path);
        return NULL;
    }
    int length = snprintf(path, path_bytes, "%s%s%s", parent_path, *parent_path ? "/" : "", name);
    *layer = (neap_layer){.ctx = ctx,
                          .type = type,
                          .data = layer + 1,
                          .settings_bytes = type->data_bytes,
                          .path = path,
                          .name = path + length - strlen(name),
                          .path_hash = hash_text(0, path),
                          .signature = {.inputs = 1, .outputs = 1},
                          .route_count = -1};
    return layer;
}

static void tree_destroy(struct resource *resource) {
    struct tree *tree = CONTAINER_OF(resource, struct tree, resource);
    layer_free(tree->root);
    for (neap_layer *layer = tree->retired, *next; layer; layer = next) {
        next = layer->parent;
        layer_free(layer);
    }
    free(tree);
}

static void hash_layer(neap_layer *layer, void *user) {
    uint64_t *hash = user;
    *hash = hash_bytes(*hash, layer, offsetof(neap_layer, setting));
    *hash = hash_bytes(*hash, layer->data, layer->settings_bytes);
    for (int i = 0; i < layer->member_count; i++) {
        struct variable_settings settings = variable_settings_of(layer->members[i].tensor);
        *hash = hash_bytes(*hash, &settings, sizeof settings);
        *hash = hash_number(*hash, layer->members[i].tensor->buffer->format);
    }
}

static uint64_t hash_tree(const struct resource *resource, uint64_t hash) {
    layer_walk(CONTAINER_OF(resource, struct tree, resource)->root, hash_layer, &hash);
    return hash;
}

neap_layer *neap_root(neap_ctx *ctx) {
    if (ctx && tree_of(ctx))
        return tree_of(ctx)->root;
    struct tree *tree = is_healthy(ctx) ? host_allocate(ctx, 1, sizeof *tree) : NULL;
    neap_layer *root = tree ? layer_allocate(ctx, "", "", &module_type) : NULL;
    if (!root) {
        free(tree);
        return NULL;
    }
    tree->root = root;
    tree->layers_made = 1;
    ((struct layer_context *)ctx)->tree = tree;
    context_own(ctx, &tree->resource, tree_destroy);
    tree->resource.hash_settings = hash_tree;
    return root;
}

static neap_layer *child_named(const neap_layer *layer, const char *name, size_t length) {
    if (length > LONGEST_NAME)
        return NULL;
    char copy[LONGEST_NAME + 1];
    memcpy(copy, name, length);
    copy[length] = '\0';
    const char *key = copy, ***found = tfind(&key, &layer->children_by_name, compare_children);
    return found ? CONTAINER_OF(*found, neap_layer, name) : NULL;
}

bool layer_check_name(const neap_layer *layer, const char *name) {
    size_t length = name ? strnlen(name, LONGEST_NAME + 1) : 0;
    if (length == 0 || length > LONGEST_NAME)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                       "a name must have 1 to %d bytes", LONGEST_NAME);
    for (const char *c = name; *c; c++)
        if (*c == '.' || *c == '/' || (unsigned char)*c < ' ' || *c == '\x7f')
            return fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                           "the name '%.*s%s' has a '.', a '/' or a control character",
                           (int)(c - name), name, *c == '.' || *c == '/' ? c : "...");
    bool is_taken = child_named(layer, name, length) || has_member(layer, name);
    return !is_taken || fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                                "the name '%s' is taken already", name);
}

neap_layer *layer_refuse(const neap_layer *parent, const char *name, const char *format, ...) {
    if (!parent)
        return NULL;
    char path[MESSAGE_BYTES], text[MESSAGE_BYTES], position[16];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    (void)snprintf(position, sizeof position, "%d", parent->child_count);
    (void)snprintf(path, sizeof path, "%s%s%s", parent->path, *parent->path ? "/" : "",
                   name ? name : position);
    fail_at(parent->ctx, path, NEAP_ERROR_ARGUMENT, "%s", text);
    return NULL;
}

bool layer_check_size(const neap_layer *parent, const char *name, const char *what, int64_t size) {
    if (size < 1)
        layer_refuse(parent, name, "%s must be at least 1, got %" PRId64, what, size);
    return size >= 1;
}

bool layer_check_ports(const neap_layer *parent, const char *name, struct signature signature,
                       int fewest_inputs) {
    int64_t inputs = (int64_t)signature.inputs + signature.side_inputs;
    int64_t outputs = (int64_t)signature.outputs + signature.side_outputs;
    if (signature.inputs >= fewest_inputs && signature.side_inputs >= 0 && signature.outputs >= 1 &&
        signature.side_outputs >= 0 && inputs <= NEAP_MAX_PORTS && outputs <= NEAP_MAX_PORTS)
        return true;
    layer_refuse(
        parent, name,
        "a layer has %d to %d inputs and 1 to %d outputs, side ones included; got %d inputs, "
        "%d side inputs, %d outputs and %d side outputs",
        fewest_inputs, NEAP_MAX_PORTS, NEAP_MAX_PORTS, signature.inputs, signature.side_inputs,
        signature.outputs, signature.side_outputs);
    return false;
}

neap_layer *layer_new(neap_layer *parent, const char *name, const struct layer_type *type) {
    neap_ctx *ctx = layer_healthy_context(parent);
    if (!ctx)
        return NULL;
    char position[16];
    (void)snprintf(position, sizeof position, "%d", parent->child_count);
    name = name ? name : position;
    if (!layer_check_name(parent, name))
        return NULL;
    if (parent->is_builtin_part)
        return layer_refuse(parent, name, "%s takes no more children", parent->type->name);
    if (parent->nesting == NEAP_MAX_NESTING)
        return layer_refuse(parent, name, "layers nest at most %d deep", NEAP_MAX_NESTING);

    neap_layer **children =
        host_grow(ctx, parent->children, (size_t)parent->child_count, sizeof(neap_layer *));
    if (!children)
        return NULL;
    parent->children = children;
    neap_layer *layer = layer_allocate(ctx, parent->path, name, type);
    if (!layer)
        return NULL;
    if (!tsearch(&layer->name, &parent->children_by_name, compare_children)) {
        fail(ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
        layer_free(layer);
        return NULL;
    }
    layer->parent = parent;
    layer->number = tree_of(ctx)->layers_made++;
    layer->nesting = parent->nesting + 1;
    children[parent->child_count++] = layer;
    return layer;
}

neap_layer *layer_finish(neap_layer *layer) {
    if (!layer || is_healthy(layer->ctx))
        return layer;
    layer->parent->child_count--;
    forget_name(layer);
    layer_free(layer);
    return NULL;
}

void layer_retire(neap_layer *layer) {
    neap_layer *parent = layer->parent;
    int kept = 0;
    for (int i = 0; i < parent->child_count; i++)
        if (parent->children[i] != layer)
            parent->children[kept++] = parent->children[i];
    parent->child_count = kept;
    forget_name(layer);
    layer->parent = tree_of(layer->ctx)->retired;
    tree_of(layer->ctx)->retired = layer;
}

static void drop_members(neap_layer *layer, void *user) {
    members_free(layer);
    layer->members = NULL;
    layer->member_count = 0;
}

void layer_discard(neap_layer *layer) {
    layer_walk(layer, drop_members, NULL);
    layer_retire(layer);
}

neap_layer *neap_module(neap_layer *parent, const char *name) {
    return layer_new(parent, name, &module_type);
}

neap_ctx *neap_layer_context(const neap_layer *layer) {
    return layer ? layer->ctx : NULL;
}

const char *neap_layer_path(const neap_layer *layer) {
    return layer ? layer->path : "";
}

int neap_child_count(const neap_layer *layer) {
    return layer ? layer->child_count : 0;
}

neap_layer *neap_child_at(const neap_layer *layer, int index) {
    if (!layer)
        return NULL;
    if (index >= 0 && index < layer->child_count)
        return layer->children[index];
    fail_at(layer->ctx, layer->path, NEAP_ERROR_INDEX, "child %d is out of the range [0, %d)",
            index, layer->child_count);
    return NULL;
}

void layer_walk(neap_layer *layer, layer_visitor *visitor, void *user) {
    visitor(layer, user);
    for (int i = 0; i < layer->child_count; i++)
        layer_walk(layer->children[i], visitor, user);
}

bool layer_is_within(const neap_layer *layer, const neap_layer *top) {
    while (layer && layer != top)
        layer = layer->parent;
    return layer != NULL;
}

/* Follows every part of a dotted name but the last, which it leaves in *name. */
static const neap_layer *descend(const neap_layer *layer, const char **name) {
    for (const char *dot = strchr(*name, '.'); layer && dot; dot = strchr(*name, '.')) {
        layer = child_named(layer, *name, (size_t)(dot - *name));
        *name = dot + 1;
    }
    return layer;
}

neap_layer *neap_child(const neap_layer *layer, const char *name) {
    if (!layer)
        return NULL;
    const char *last = name ? name : "";
    const neap_layer *parent = descend(layer, &last);
    neap_layer *child = parent ? child_named(parent, last, strlen(last)) : NULL;
    if (!child)
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "there is no layer named '%s'",
                name ? name : "");
    return child;
}

neap_tensor neap_weight(const neap_layer *layer, const char *name) {
    if (!layer)
        return NEAP_NONE;
    const char *last = name ? name : "";
    const neap_layer *owner = descend(layer, &last);
    for (int i = 0; owner && i < owner->member_count; i++)
        if (strcmp(owner->members[i].name, last) == 0)
            return handle_of(owner->members[i].tensor);
    fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "there is no weight named '%s'",
            name ? name : "");
    return failed_handle(layer->ctx);
}
