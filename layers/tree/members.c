/* Layers' parameters and state, and walks over them. */
#include "autodiff/variable.h"
#include "layers/tree/init.h"
#include "layers/tree/tree.h"
#include "neap/autodiff.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/random.h"
#include "tensor/storage/formats.h"

#include <search.h>
#include <stdlib.h>

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

bool has_member(const neap_layer *layer, const char *name) {
    return tfind(name, &layer->member_names, compare_names) != NULL;
}

void members_free(neap_layer *layer) {
    for (int i = 0; i < layer->member_count; i++) {
        tdelete(layer->members[i].name, &layer->member_names, compare_names);
        free(layer->members[i].name);
        tensor_release(layer->members[i].tensor);
    }
    free(layer->members);
}

static struct tensor *add_member(neap_layer *layer, const char *name, struct tensor *tensor,
                                 bool is_parameter) {
    if (!tensor || !is_healthy(layer->ctx))
        return NULL;
    struct member *members =
        host_grow(layer->ctx, layer->members, (size_t)layer->member_count, sizeof *members);
    if (!members)
        return NULL;
    layer->members = members;
    char *copy = host_duplicate(layer->ctx, name);
    if (!copy || !tsearch(copy, &layer->member_names, compare_names)) {
        fail(layer->ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
        free(copy);
        return NULL;
    }
    members[layer->member_count++] = (struct member){copy, tensor_adopt(tensor), is_parameter};
    tree_of(layer->ctx)->parameters_made += is_parameter;
    return tensor;
}

void neap_choose_formats(neap_layer *layer, neap_format_chooser *choose, void *user) {
    if (layer)
        tree_of(layer->ctx)->formats = (struct format_choice){layer, choose, user};
}

static neap_format choose_format(const neap_layer *layer, const char *name, neap_shape shape) {
    struct format_choice choice = tree_of(layer->ctx)->formats;
    if (!choice.choose || layer->ctx->dtype != NEAP_F32 || !layer_is_within(layer, choice.top) ||
        !shape_check(layer->ctx, shape))
        return NEAP_FORMAT_PLAIN;
    char *dotted = layer_dotted_name(choice.top, layer, name);
    neap_format format = dotted ? choice.choose(dotted, shape, choice.user) : NEAP_FORMAT_PLAIN;
    free(dotted);
    return require_format(layer->ctx, format, shape) ? format : NEAP_FORMAT_PLAIN;
}

/* Bytes that are zero stand for zeros in every format. */
static struct tensor *new_frozen(neap_ctx *ctx, neap_shape shape, neap_format format) {
    struct tensor *value = tensor_new_lasting(
        ctx, NEAP_F32, shape, (struct lasting){NEAP_MEMORY_WEIGHTS, source_of_zeros(), format});
    if (!variable_make(value, NEAP_MEMORY_GRADIENTS))
        return NULL;
    variable_set_trainable(node_of(value), false);
    return value;
}

static struct tensor *add_parameter(neap_layer *layer, const char *name, neap_shape shape,
                                    neap_init init) {
    neap_ctx *ctx = layer->ctx;
    neap_format format = choose_format(layer, name, shape);
    if (format)
        return add_member(layer, name, new_frozen(ctx, shape, format), true);
    neap_key key = neap_fold_key(neap_make_key(ctx->seed), hash_text(layer->path_hash, name));
    struct tensor *value = initialised(ctx, shape, init, key);
    return add_member(layer, name, variable_make(value, NEAP_MEMORY_GRADIENTS), true);
}

static struct tensor *add_state(neap_layer *layer, const char *name, const struct tensor *initial) {
    struct tensor *value =
        tensor_new_of_kind(layer->ctx, initial->dtype, initial->shape, NEAP_MEMORY_WEIGHTS);
    return add_member(layer, name, tensor_copy_into(value, initial), false);
}

/* Makes errors name the layer, until frame_leave. */
static void enter_layer(neap_layer *layer, struct frame *frame) {
    frame_enter(layer->ctx, frame, layer->ctx->frame);
    frame->path = layer->path;
}

neap_tensor neap_parameter(neap_layer *layer, const char *name, neap_shape shape, neap_init init) {
    if (!layer)
        return NEAP_NONE;
    struct frame frame;
    enter_layer(layer, &frame);
    struct call call = {.op = "parameter", .ctx = layer->ctx};
    bool can_add = call_begin(&call) && layer_check_name(layer, name);
    neap_tensor parameter =
        call_end(&call, can_add ? add_parameter(layer, name, shape, init) : NULL);
    frame_leave(layer->ctx);
    return parameter;
}

neap_tensor neap_state(neap_layer *layer, const char *name, neap_tensor initial) {
    if (!layer)
        return NEAP_NONE;
    struct frame frame;
    enter_layer(layer, &frame);
    struct call call = {.op = "state", .ctx = layer->ctx};
    const struct tensor *value = call_operand(&call, initial);
    bool can_add = call_begin(&call) && layer_check_name(layer, name);
    neap_tensor state = call_end(&call, can_add ? add_state(layer, name, value) : NULL);
    frame_leave(layer->ctx);
    return state;
}

struct walker {
    const neap_layer *top;
    neap_visitor *visit_member;
    setting_visitor *visit_setting;
    void *user;
};

char *layer_dotted_name(const neap_layer *top, const neap_layer *layer, const char *leaf) {
    const char *below = layer->path + strlen(top->path);
    below += *below == '/';
    size_t bytes = strlen(below) + strlen(leaf) + 2;
    char *name = host_allocate(layer->ctx, bytes, 1);
    if (!name)
        return NULL;
    (void)snprintf(name, bytes, "%s%s%s", below, *below ? "." : "", leaf);
    for (char *slash = strchr(name, '/'); slash; slash = strchr(slash, '/'))
        *slash = '.';
    return name;
}

static void walk(const struct walker *walker, neap_layer *layer) {
    for (int i = 0; walker->visit_member && i < layer->member_count; i++) {
        struct member member = layer->members[i];
        char *name = layer_dotted_name(walker->top, layer, member.name);
        if (name)
            walker->visit_member(name, handle_of(member.tensor), member.is_parameter, walker->user);
        free(name);
    }
    if (walker->visit_setting && layer->setting.name) {
        char *name = layer_dotted_name(walker->top, layer, layer->setting.name);
        if (name)
            walker->visit_setting(name, &layer->setting, walker->user);
        free(name);
    }
    for (int i = 0; i < layer->child_count; i++)
        walk(walker, layer->children[i]);
}

void neap_visit(const neap_layer *layer, neap_visitor *visitor, void *user) {
    if (layer) /* only a visitor of settings can change a layer */
        walk(&(struct walker){.top = layer, .visit_member = visitor, .user = user},
             (neap_layer *)layer);
}

void layer_visit_settings(neap_layer *layer, setting_visitor *visitor, void *user) {
    if (layer)
        walk(&(struct walker){.top = layer, .visit_setting = visitor, .user = user}, layer);
}

static void count_elements(const char *name, neap_tensor weight, bool is_parameter, void *total) {
    *(int64_t *)total += is_parameter ? neap_count(weight) : 0;
}

int64_t neap_parameter_count(const neap_layer *layer) {
    int64_t total = 0;
    neap_visit(layer, count_elements, &total);
    return total;
}

static void zero_grad(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    if (is_parameter)
        neap_zero_grad(weight);
}

void neap_zero_grads(neap_layer *layer) {
    neap_visit(layer, zero_grad, NULL);
}
