/* Results on the host, and what comparing them showed. */
#ifndef NEAP_SELFTEST_VERDICT_H
#define NEAP_SELFTEST_VERDICT_H

#include <neap.h>

/* Starts as {0}. A double holds an f32 exactly, so comparing them compares bits. */
struct numbers {
    double *at;
    int64_t count;
};

/* Trouble becomes the error of the tensor's context. */
void numbers_append(struct numbers *numbers, neap_tensor x);
void numbers_append_weights(struct numbers *numbers, const neap_layer *layer);
void numbers_free(struct numbers *numbers);

/* Starts as {0}, which is a pass, and keeps its first failure. */
struct verdict {
    bool failed;
    bool in_backward;  /* the output was right, and a gradient is not */
    bool is_unwatched; /* it failed where nobody saw the kernels, so none is blamed */
    char text[768];
};

void verdict_fail(struct verdict *verdict, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Each of these returns whether the verdict is still a pass. This one waits for the device. */
bool expect_healthy(struct verdict *verdict, const char *what, neap_ctx *ctx);

/* An element of a sum may cancel to nearly nothing, so `tolerance` is a share both of the element
 * and of the largest beside it. 0 asks for the same bits. */
bool expect_agreement(struct verdict *verdict, const char *what, struct numbers actual,
                      struct numbers expected, double tolerance);

#endif
