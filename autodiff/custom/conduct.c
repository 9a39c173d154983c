/* Compares what a user's kernel was given with what it left, on the host. */
#include "autodiff/custom/conduct.h"

#include "backends/kernels/math/element.h"
#include "tensor/compute.h"
#include "tensor/values.h"
#include "tensor/view.h"

#include <stdlib.h>
#include <string.h>

enum { POISON = 0xFF }; /* in every byte */

static void accuse(const struct tensor *x, int64_t element, struct charge charge) {
    struct misconduct *misconduct = tape_of(x->ctx)->misconduct;
    if (misconduct->text[0])
        return;
    misconduct->element = element;
    (void)snprintf(misconduct->text, sizeof misconduct->text, "%s %s %d at %s%s", x->ctx->frame->op,
                   charge.deed, charge.number, SHAPE_TEXT(shape_index(x->shape, element)),
                   charge.remark ? charge.remark : "");
}

struct tensor *conduct_lend(const struct tensor *x) {
    return x && is_watched(x->ctx) ? tensor_copy(x) : tensor_dense(x);
}

/* Room for x's elements, all poisoned. NULL if there are none, or nobody watches. */
static uint8_t *poisoned_bytes(const struct tensor *x) {
    if (!x || !is_watched(x->ctx) || x->count == 0 || !is_healthy(x->ctx))
        return NULL;
    uint8_t *bytes = host_allocate(x->ctx, (size_t)x->count, neap_dtype_size(x->dtype));
    return bytes ? memset(bytes, POISON, (size_t)x->count * neap_dtype_size(x->dtype)) : NULL;
}

/* Reports the first element that is, or is not, as in `expected`. */
static void search(const struct tensor *x, const uint8_t *expected, bool is_same,
                   struct charge charge) {
    uint8_t *bytes = expected ? poisoned_bytes(x) : NULL;
    if (bytes && tensor_to_host(x, x->dtype, bytes)) {
        size_t size = neap_dtype_size(x->dtype);
        for (size_t i = 0; i < (size_t)x->count; i++) {
            if ((memcmp(bytes + i * size, expected + i * size, size) == 0) == is_same) {
                accuse(x, (int64_t)i, charge);
                break;
            }
        }
    }
    free(bytes);
}

void conduct_compare(const struct tensor *x, const struct tensor *original, struct charge charge) {
    uint8_t *expected = poisoned_bytes(original);
    if (expected && tensor_to_host(original, original->dtype, expected))
        search(x, expected, false, charge);
    free(expected);
}

struct tensor *conduct_poison(struct tensor *x) {
    uint8_t *bytes = poisoned_bytes(x);
    if (bytes && is_float(x->dtype))
        tensor_upload(x, bytes);
    else if (bytes)
        tensor_fill(x, 0);
    free(bytes);
    return x;
}

void conduct_find_poison(const struct tensor *x, struct charge charge) {
    uint8_t *poison = x && is_float(x->dtype) ? poisoned_bytes(x) : NULL;
    search(x, poison, true, charge);
    free(poison);
}
