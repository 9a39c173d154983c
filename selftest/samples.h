/* Test data, from a generator that owes nothing to the device under test. */
#ifndef NEAP_SELFTEST_SAMPLES_H
#define NEAP_SELFTEST_SAMPLES_H

#include <neap.h>

/* Reals are in [0, 1). */
double next_real(uint64_t *state);
int next_below(uint64_t *state, int limit);

int64_t elements_in(neap_shape shape);

/* Each element is the next value of `source`, which is converted on the host. */
typedef double sample_source(void *user);
neap_tensor sample_tensor(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, sample_source *source,
                          void *user);

/* Uniform in [-1, 1), and the same numbers in f32 and f64. */
neap_tensor noise(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, uint64_t seed);

/* int64, below `limit`. */
neap_tensor random_indices(neap_ctx *ctx, neap_shape shape, int limit, uint64_t seed);

#endif
