/* The sizes of a GPU that is not there, for plans. */
#ifndef NEAP_BUDGET_ABSENT_GPU_H
#define NEAP_BUDGET_ABSENT_GPU_H

#include "backends/backend.h"

/* Its kernels cannot run, and their scratch is an upper bound on what any GPU wants. */
extern const struct backend absent_gpu_backend;

#endif
