/* The emulator's controls, and skips for tests that need it or a certain kind of GPU. */
#ifndef NEAP_TESTS_BACKENDS_CUDA_EMULATED_H
#define NEAP_TESTS_BACKENDS_CUDA_EMULATED_H

#include "tests/emulator/counts.h"
#include "tests/support/support.h"

/* Both need an open context on the test device. */
bool is_emulated(void);
struct emulator_counts read_counts(void);

/* For a context on cuda. */
bool has_cudnn(const neap_ctx *ctx);
void require_tensor_cores(const neap_ctx *ctx);

void require_emulator(void);

/* The emulator, in a build that has cuDNN and so its stand-ins. */
void require_emulated_cudnn(const neap_ctx *ctx);

/* Sets NEAP_EMULATOR_name. "" is the default. */
void set_emulator(const char *name, const char *value);

#endif
