/* Watches a user's kernel under the gradient checker, for what finite differences would miss or
 * misname. Without a checker, these do nothing. */
#ifndef NEAP_AUTODIFF_CUSTOM_CONDUCT_H
#define NEAP_AUTODIFF_CUSTOM_CONDUCT_H

#include "autodiff/tape.h"

/* The first that was seen. Its text is empty if there was none. */
struct misconduct {
    char text[512];
    int64_t element;
};

static inline bool is_watched(const neap_ctx *ctx) {
    return tape_of(ctx)->misconduct != NULL;
}

/* How a report reads: "NAME DEED NUMBER at [1, 2]REMARK", for the running op. */
struct charge {
    const char *deed, *remark;
    int number;
};

/* A copy for a kernel to read in x's place, so that a write to it spoils nothing. Else x, dense. */
struct tensor *conduct_lend(const struct tensor *x);

/* Reports the first element in which two tensors' bits differ. */
void conduct_compare(const struct tensor *x, const struct tensor *original, struct charge charge);

/* Fills a dense tensor with a NaN that no arithmetic gives, or with zeros if it holds no floats. */
struct tensor *conduct_poison(struct tensor *x);

/* Reports the first element that is still poisoned. */
void conduct_find_poison(const struct tensor *x, struct charge charge);

#endif
