/* Comparisons, logic on bool, and where. */
#include "autodiff/in_ops.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

static struct tensor *compare(enum relation relation, bool swapped, const struct tensor *x,
                              const struct tensor *y) {
    neap_shape shape = x->shape;
    if (!require_same_dtype(x, y) || !shape_broadcast(x->ctx, &shape, y->shape))
        return NULL;
    return tensor_compare(tensor_laid_like(tensor_new(x->ctx, NEAP_BOOL, shape), x, y), relation,
                          swapped ? y : x, swapped ? x : y);
}

static neap_tensor comparison(const char *op, enum relation relation, bool swapped, neap_tensor x,
                              neap_tensor y) {
    struct call call = {.op = op};
    const struct tensor *a = call_operand(&call, x), *b = call_operand(&call, y);
    return call_end(&call, call_begin(&call) ? compare(relation, swapped, a, b) : NULL);
}

neap_tensor neap_equal(neap_tensor x, neap_tensor y) {
    return comparison("equal", RELATION_EQUAL, false, x, y);
}

neap_tensor neap_not_equal(neap_tensor x, neap_tensor y) {
    return comparison("not_equal", RELATION_NOT_EQUAL, false, x, y);
}

neap_tensor neap_less(neap_tensor x, neap_tensor y) {
    return comparison("less", RELATION_LESS, false, x, y);
}

neap_tensor neap_less_equal(neap_tensor x, neap_tensor y) {
    return comparison("less_equal", RELATION_LESS_EQUAL, false, x, y);
}

neap_tensor neap_greater(neap_tensor x, neap_tensor y) {
    return comparison("greater", RELATION_LESS, true, x, y);
}

neap_tensor neap_greater_equal(neap_tensor x, neap_tensor y) {
    return comparison("greater_equal", RELATION_LESS_EQUAL, true, x, y);
}

enum { X, Y };
enum { CONDITION, SAVED_COUNT };

static void where_backward(struct node *node) {
    neap_tensor g = gradient_handle(node, 0), condition = handle_of(saved(node, CONDITION));
    neap_tensor zero = neap_scalar_like(g, 0);
    if (wants(node, X))
        give_handle(node, X, neap_where(condition, g, zero));
    if (wants(node, Y))
        give_handle(node, Y, neap_where(condition, zero, g));
}

static const struct node_type where_type = {.name = "where",
                                            .saved_count = SAVED_COUNT,
                                            .backward = where_backward,
                                            .in_ops = where_backward};

static struct tensor *where(const struct tensor *condition, const struct tensor *x,
                            const struct tensor *y) {
    neap_shape shape = condition->shape;
    if (!require_dtype(condition, NEAP_BOOL, "a condition") || !require_same_dtype(x, y) ||
        !shape_broadcast(x->ctx, &shape, x->shape) || !shape_broadcast(x->ctx, &shape, y->shape))
        return NULL;
    struct tensor *out =
        tensor_where(tensor_laid_like(tensor_new(x->ctx, x->dtype, shape), x, y), condition, x, y);
    save(RECORD(&where_type, out, x, y), CONDITION, condition);
    return out;
}

static neap_tensor choose(const char *op, neap_tensor condition, neap_tensor x, neap_tensor y) {
    struct call call = {.op = op};
    const struct tensor *test = call_operand(&call, condition);
    const struct tensor *a = call_operand(&call, x), *b = call_operand(&call, y);
    return call_end(&call, call_begin(&call) ? where(test, a, b) : NULL);
}

neap_tensor neap_where(neap_tensor condition, neap_tensor x, neap_tensor y) {
    return choose("where", condition, x, y);
}

neap_tensor neap_logical_and(neap_tensor x, neap_tensor y) {
    return choose("logical_and", x, y, x);
}

neap_tensor neap_logical_or(neap_tensor x, neap_tensor y) {
    return choose("logical_or", x, x, y);
}

static struct tensor *negate(const struct tensor *x) {
    if (!require_dtype(x, NEAP_BOOL, "a condition"))
        return NULL;
    return tensor_compare(tensor_laid_like(tensor_like(x), x, NULL), RELATION_EQUAL, x,
                          tensor_full(x->ctx, NEAP_BOOL, NEAP_SCALAR, 0));
}

neap_tensor neap_logical_not(neap_tensor x) {
    struct call call = {.op = "logical_not"};
    const struct tensor *tensor = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? negate(tensor) : NULL);
}
