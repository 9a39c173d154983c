/* The norms, for layers. */
#ifndef NEAP_AUTODIFF_OPS_NETWORK_NORM_H
#define NEAP_AUTODIFF_OPS_NETWORK_NORM_H

#include "backends/kernels/rows.h"
#include "tensor/tensor.h"

struct norm_form {
    double eps;
    bool centered;
    bool feeds_products; /* and nothing else, so that its result may as well be narrow */
};

neap_tensor apply_norm(neap_tensor x, neap_tensor scale, neap_tensor shift, struct norm_form form);

/* A norm that the kernel which writes x takes as well. The op later finds it in its frame, and
 * launches nothing. It holds its tensors, and all but x are NULL if there is no norm. */
struct early_norm {
    struct tensor *x, *y, *statistics, *scale, *shift;
    struct norm_form form;
};

/* Makes room for the results. The form feeds products, and the weights may be NULL. */
void early_norm_prepare(struct early_norm *early, const struct tensor *scale,
                        const struct tensor *shift, struct norm_form form);
struct norm_args early_norm_arguments(const struct early_norm *early);

/* For one on the heap. Accepts NULL. */
void early_norm_free(struct early_norm *early);

#endif
