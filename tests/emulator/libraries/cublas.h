/* What the stand-in for cuBLASLt keeps inside that library's opaque descriptors. */
#ifndef NEAP_TESTS_EMULATOR_CUBLAS_H
#define NEAP_TESTS_EMULATOR_CUBLAS_H

#include "tests/emulator/machine/machine.h"

#include <cublasLt.h>

namespace emulator {

/* Column-major. */
struct matrix_layout {
    cudaDataType type;
    int32_t batches;
    int64_t rows, columns, leading, batch_stride;
};

struct matmul_operation {
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t on_a, on_b;
    uint32_t epilogue;
    const void *bias;
};

struct matmul_preference {
    uint64_t workspace_bytes;
    uint32_t alignments[4]; /* of A, B, C and D */
    uint32_t reduction_schemes;
};

template <typename Contents, typename Opaque> Contents contents_of(const Opaque *descriptor) {
    static_assert(sizeof(Contents) <= sizeof(Opaque));
    Contents contents;
    memcpy(&contents, descriptor, sizeof contents);
    return contents;
}

template <typename Contents, typename Opaque>
cublasStatus_t put_contents(Opaque *descriptor, const Contents &contents) {
    static_assert(sizeof(Contents) <= sizeof(Opaque));
    memcpy(descriptor, &contents, sizeof contents);
    return CUBLAS_STATUS_SUCCESS;
}

} // namespace emulator

#endif
