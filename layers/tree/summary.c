/* A model's summary. */
#include "autodiff/node.h"
#include "layers/tree/tree.h"
#include "runtime/options.h"

#include <errno.h>
#include <inttypes.h>

DEFINE_OPTIONS(summary, NEAP_SUMMARY_OPTIONS)

enum { NO_SHAPE = -1 }; /* a rank */

static void forget_shape(neap_layer *layer, void *user) {
    layer->summarised_output.rank = NO_SHAPE;
}

static void find_shapes(neap_layer *layer, const neap_tensor *inputs, int count) {
    neap_ctx *ctx = layer->ctx;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.training = false;
    int scope = scope_open(ctx, false);
    size_t mark = undo_begin(ctx);
    tree_of(ctx)->is_summarising = true;
    neap_tensor outputs[NEAP_MAX_PORTS];
    neap_call_many(layer, inputs, count, outputs, layer_signature(layer).outputs);
    tree_of(ctx)->is_summarising = false;
    undo_end(ctx, mark, false);
    scope_close(ctx, scope);
    frame_leave(ctx);
}

struct totals {
    int64_t parameters, trainable, bytes;
};

static void add_weight(const char *name, neap_tensor handle, bool is_parameter, void *user) {
    struct totals *totals = user;
    const struct tensor *weight = resolve(handle, "summary");
    totals->parameters += is_parameter ? weight->count : 0;
    totals->trainable += needs_gradient(weight) ? weight->count : 0;
    totals->bytes += is_encoded(weight) ? format_bytes(weight->buffer->format, weight->count)
                                        : weight->count * (int64_t)neap_dtype_size(weight->dtype);
}

struct line {
    const char *path, *leaf, *kind;
    neap_shape shape;
    struct totals totals;
};

/* Without a stream, lines only widen the columns. */
struct table {
    FILE *stream;
    int path_width, kind_width, shape_width;
};

static void widen(int *width, size_t length) {
    *width = (int)length > *width ? (int)length : *width;
}

static void put_line(struct table *table, struct line line) {
    const char *joint = *line.path && *line.leaf ? "/" : "";
    int path_length = (int)(strlen(line.path) + strlen(joint));
    struct shape_text shape =
        line.shape.rank == NO_SHAPE ? (struct shape_text){""} : shape_text(line.shape);
    widen(&table->path_width, (size_t)path_length + strlen(line.leaf));
    widen(&table->kind_width, strlen(line.kind));
    widen(&table->shape_width, strlen(shape.text));
    if (table->stream)
        (void)fprintf(table->stream, "%s%s%-*s  %-*s  %-*s  %12" PRId64 "  %13" PRId64 "\n",
                      line.path, joint, table->path_width - path_length, line.leaf,
                      table->kind_width, line.kind, table->shape_width, shape.text,
                      line.totals.parameters, line.totals.bytes);
}

static void put_layer(struct table *table, const neap_layer *layer, int depth) {
    struct line line = {layer->path, "", layer->type->name, layer->summarised_output, {0}};
    neap_visit(layer, add_weight, &line.totals);
    if (layer->parent)
        put_line(table, line);
    for (int i = 0; depth > 0 && i < layer->member_count; i++) {
        const struct member *member = &layer->members[i];
        const char *kind = needs_gradient(member->tensor) ? "parameter" : "frozen";
        line = (struct line){layer->path,
                             member->name,
                             member->is_parameter ? kind : "state",
                             member->tensor->shape,
                             {0}};
        add_weight(member->name, handle_of(member->tensor), member->is_parameter, &line.totals);
        put_line(table, line);
    }
    for (int i = 0; depth > 0 && i < layer->child_count; i++)
        put_layer(table, layer->children[i], depth - 1);
}

static void print_summary(const neap_layer *layer, FILE *stream, int depth) {
    struct table table = {NULL, sizeof "path" - 1, sizeof "kind" - 1, sizeof "shape" - 1};
    put_layer(&table, layer, depth);
    table.stream = stream;
    (void)fprintf(stream, "%-*s  %-*s  %-*s  %12s  %13s\n", table.path_width, "path",
                  table.kind_width, "kind", table.shape_width, "shape", "parameters", "bytes");
    put_layer(&table, layer, depth);
    struct totals totals = {0};
    neap_visit(layer, add_weight, &totals);
    if (fprintf(stream,
                "%" PRId64 " parameters, %" PRId64 " of them trainable; %" PRId64 " bytes\n",
                totals.parameters, totals.trainable, totals.bytes) < 0 ||
        fflush(stream) != 0 || ferror(stream))
        fail(layer->ctx, NEAP_ERROR_FILE, "summary could not write: %s", strerror(errno));
}

neap_status neap_summary_with(neap_layer *layer, FILE *stream, const neap_summary_options *given) {
    neap_ctx *ctx = layer_healthy_context(layer);
    neap_summary_options options;
    if (!ctx || !read_summary_options(ctx, given, &options))
        return layer ? neap_error(layer->ctx) : NEAP_ERROR_ARGUMENT;
    if (!stream)
        fail(ctx, NEAP_ERROR_ARGUMENT, "summary got no stream to print to");
    layer_walk(layer, forget_shape, NULL);
    if (options.inputs)
        find_shapes(layer, options.inputs, options.input_count);
    if (is_healthy(ctx))
        print_summary(layer, stream, options.depth);
    return neap_error(ctx);
}
