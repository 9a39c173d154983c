/* The denominators of the means that a loss is made of. They tell how much one part of a batch
 * counts, which its examples do not if some targets are ignored or weighted. */
#ifndef NEAP_AUTODIFF_DENOMINATORS_H
#define NEAP_AUTODIFF_DENOMINATORS_H

#include "autodiff/node.h"

struct denominator {
    struct tensor *value; /* a scalar */
    int64_t terms;        /* what it would be if each term counted once */
    uint64_t time;        /* of the mean's node */
    const char *path;
    bool is_in_block, is_used;
};

/* A zeroed one is empty. Means are added while tape.denominators points to it. */
struct denominators {
    struct denominator *at;
    int count;
};

void denominators_add(const struct tensor *mean, const struct tensor *value, int64_t terms);

/* Keeps those that the loss depends on. Returns whether it also depends on a layer's output in
 * another way, which is taken to be a mean over the examples. */
bool denominators_keep_used(struct denominators *denominators, const struct tensor *loss);

void denominators_free(struct denominators *denominators);

#endif
