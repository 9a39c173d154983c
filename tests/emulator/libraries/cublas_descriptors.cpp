/* Stands in for cuBLASLt's descriptors. The real ones work without a GPU, but loading their library
 * would cost every test 200 MiB. Attributes have the sizes and defaults that cublasLt.h gives. */
#include "tests/emulator/libraries/cublas.h"

using namespace emulator;

namespace {

template <typename Contents, typename Opaque, typename Field>
cublasStatus_t set_attribute(Opaque *descriptor, const Contents &contents, Field &field,
                             const void *value, size_t bytes) {
    REQUIRE(bytes == sizeof field, CUBLAS_STATUS_INVALID_VALUE, "%zu bytes for an attribute of %zu",
            bytes, sizeof field);
    memcpy(&field, value, bytes);
    return put_contents(descriptor, contents);
}

cublasStatus_t refuse_attribute(int attribute) {
    complain("cuBLASLt", "attribute %d is not emulated", attribute);
    return CUBLAS_STATUS_NOT_SUPPORTED;
}

} // namespace

#define SET(descriptor, field) set_attribute(descriptor, contents, contents.field, buf, sizeInBytes)

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    return put_contents(matLayout, matrix_layout{type, 1, int64_t(rows), int64_t(cols), ld, 0});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    auto contents = contents_of<matrix_layout>(matLayout);
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return SET(matLayout, batches);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return SET(matLayout, batch_stride);
    default: return refuse_attribute(attr);
    }
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    return put_contents(matmulDesc,
                        matmul_operation{computeType, scaleType, CUBLAS_OP_N, CUBLAS_OP_N,
                                         CUBLASLT_EPILOGUE_DEFAULT, nullptr});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    auto contents = contents_of<matmul_operation>(matmulDesc);
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return SET(matmulDesc, on_a);
    case CUBLASLT_MATMUL_DESC_TRANSB: return SET(matmulDesc, on_b);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(matmulDesc, epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(matmulDesc, bias);
    default: return refuse_attribute(attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    return put_contents(pref,
                        matmul_preference{0, {256, 256, 256, 256}, CUBLASLT_REDUCTION_SCHEME_MASK});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    auto contents = contents_of<matmul_preference>(pref);
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(pref, workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(pref, reduction_schemes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(pref, alignments[0]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(pref, alignments[1]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(pref, alignments[2]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(pref, alignments[3]);
    default: return refuse_attribute(attr);
    }
}
