/* What a kernel's row says of it, and the helpers for the functions that a row names.
 *
 *     KERNEL(name, arguments, cost, cpu, gpu, traits)
 *
 * cost     A function of the arguments, for plans and profiles. Products count by their formulas,
 *          and other arithmetic as about one for each element. Each operand is read once and each
 *          result written once, apart from scratch and from a few numbers for each row or channel.
 * cpu      NO_SCRATCH, or SCRATCH if the CPU back end defines TUNED(NAME_scratch).
 * gpu      NO_SCRATCH, or SCRATCH if NAME_gpu_scratch beside the arguments gives the bytes. The
 *          plug-in and a plan for an absent GPU both call that. LIBRARY_SCRATCH if the plug-in
 *          defines NAME_scratch, to ask a library first.
 * traits   PLAIN, KEYED(arguments, member) for a random key, or one of the macros in update.h. */
#ifndef NEAP_BACKENDS_KERNELS_ROW_H
#define NEAP_BACKENDS_KERNELS_ROW_H

#include "backends/kernels/math/portable.h"
#include "neap/tensor.h"

#include <stddef.h>

/* As fields of struct kernel_kind. */
#define PLAIN .key_offset = 0
#define KEYED(arguments, member) .key_offset = offsetof(struct arguments, member)

struct cost {
    double flops, bytes;
};

HOST_INLINE struct cost cost_of(double flops, double bytes) {
    struct cost cost = {flops, bytes};
    return cost;
}

KERNEL_INLINE size_t element_bytes(neap_dtype dtype) {
    if (dtype == NEAP_U8 || dtype == NEAP_BOOL)
        return 1;
    return dtype == NEAP_F64 || dtype == NEAP_I64 ? 8 : 4;
}

HOST_INLINE double array_bytes(neap_dtype dtype, int64_t count) {
    return (double)count * (double)element_bytes(dtype);
}

HOST_INLINE double stored_bytes(neap_dtype dtype, bool is_narrow, int64_t count) {
    return array_bytes(dtype, count) / (is_narrow ? 2 : 1);
}

/* 1 for an optional array that is there. */
HOST_INLINE int present(const void *array) {
    return array != NULL;
}

#endif
