/* Runs matrix products on cuBLASLt. A problem gets the algorithm that the library's heuristic puts
 * first, never one chosen by timing, so a replay rounds as the first pass did. */
#include "backends/cuda/libraries/blas.h"

#include <cstdlib>
#include <type_traits>

namespace neap_cuda {

struct plan {
    blas_problem problem;
    cublasLtMatmulAlgo_t algorithm;
    bool has_algorithm, uses_tensor_cores;
};

/* The oldest plan makes way. That costs only time, as the heuristic would answer the same again. */
struct plan_cache {
    static constexpr int CAPACITY = 256;
    plan plans[CAPACITY];
    int64_t made;
};

namespace {

static_assert(std::has_unique_object_representations_v<blas_problem>);

/* These live on the stack, so a product allocates nothing. */
struct descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, out;
};

#define SET(gpu, kind, descriptor, attribute, value) \
    CALL(gpu, cublasLt##kind##SetAttribute, descriptor, attribute, &(value), sizeof(value))

cudaDataType number_type(const blas_problem &problem) {
    return problem.arithmetic == BLAS_F64 ? CUDA_R_64F : CUDA_R_32F;
}

cudaDataType operand_type(const blas_problem &problem) {
    return problem.arithmetic >= BLAS_BF16 ? CUDA_R_16BF : number_type(problem);
}

cudaDataType output_type(const blas_problem &problem) {
    return problem.arithmetic == BLAS_NARROW ? CUDA_R_16BF : number_type(problem);
}

cublasComputeType_t compute_type(const blas_problem &problem) {
    switch (problem.arithmetic) {
    case BLAS_F64: return CUBLAS_COMPUTE_64F;
    case BLAS_TF32: return CUBLAS_COMPUTE_32F_FAST_TF32;
    default: return CUBLAS_COMPUTE_32F;
    }
}

bool describe_layout(gpu *gpu, const blas_problem &problem, const blas_layout &layout,
                     cudaDataType type, cublasLtMatrixLayout_t to) {
    return CALL(gpu, cublasLtMatrixLayoutInit, to, type, uint64_t(layout.rows),
                uint64_t(layout.columns), layout.leading) &&
           SET(gpu, MatrixLayout, to, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem.batches) &&
           SET(gpu, MatrixLayout, to, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
               layout.batch_stride);
}

bool describe_operation(gpu *gpu, const blas_problem &problem, const void *bias,
                        cublasLtMatmulDesc_t to) {
    int32_t on_a = problem.transposes_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    int32_t on_b = problem.transposes_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    uint32_t epilogue = problem.has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    return CALL(gpu, cublasLtMatmulDescInit, to, compute_type(problem), number_type(problem)) &&
           SET(gpu, MatmulDesc, to, CUBLASLT_MATMUL_DESC_TRANSA, on_a) &&
           SET(gpu, MatmulDesc, to, CUBLASLT_MATMUL_DESC_TRANSB, on_b) &&
           SET(gpu, MatmulDesc, to, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue) &&
           (!problem.has_bias || SET(gpu, MatmulDesc, to, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
}

bool describe(gpu *gpu, const blas_problem &problem, const void *bias, descriptors *to) {
    return describe_operation(gpu, problem, bias, &to->operation) &&
           describe_layout(gpu, problem, problem.a, operand_type(problem), &to->a) &&
           describe_layout(gpu, problem, problem.b, operand_type(problem), &to->b) &&
           describe_layout(gpu, problem, problem.out, output_type(problem), &to->out);
}

bool describe_limits(gpu *gpu, const blas_problem &problem, cublasLtMatmulPreference_t to) {
    uint64_t workspace = problem.workspace_bytes;
    uint32_t alignment = BLAS_ALIGNMENT;
    /* The other ways of joining the parts of a split sum round each to the output's type. */
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    return CALL(gpu, cublasLtMatmulPreferenceInit, to) &&
           (problem.arithmetic != BLAS_NARROW ||
            SET(gpu, MatmulPreference, to, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes)) &&
           SET(gpu, MatmulPreference, to, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace) &&
           SET(gpu, MatmulPreference, to, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment) &&
           SET(gpu, MatmulPreference, to, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment) &&
           SET(gpu, MatmulPreference, to, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment) &&
           SET(gpu, MatmulPreference, to, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment);
}

/* Only a profile asks, so an algorithm that will not say is no failure. */
bool uses_tensor_cores(const cublasLtMatmulAlgo_t &algorithm) {
    cublasLtNumericalImplFlags_t flags = 0;
    size_t written = 0;
    (void)cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS,
                                            &flags, sizeof flags, &written);
    return (flags & CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK) != 0;
}

bool make_plan(gpu *gpu, const blas_problem &problem, plan *made) {
    /* The heuristic judges a bias by its address, which it does not read. Show it the worst. */
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it points at nothing */
    const char *least_aligned = reinterpret_cast<const char *>(GPU_ALIGNMENT + BLAS_ALIGNMENT);
    descriptors of;
    cublasLtMatmulPreferenceOpaque_t limits;
    if (!describe(gpu, problem, least_aligned, &of) || !describe_limits(gpu, problem, &limits))
        return false;
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        gpu->blas, &of.operation, &of.a, &of.b, &of.out, &of.out, &limits, 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED &&
        !check(gpu, "cublasLtMatmulAlgoGetHeuristic", status))
        return false;
    bool exists =
        status == CUBLAS_STATUS_SUCCESS && found > 0 && best.state == CUBLAS_STATUS_SUCCESS;
    *made = {problem, best.algo, exists, exists && uses_tensor_cores(best.algo)};
    return true;
}

const plan *find_plan(gpu *gpu, const blas_problem &problem) {
    plan_cache &cache = *gpu->plans;
    for (int64_t i = 0; i < smaller<int64_t>(cache.made, plan_cache::CAPACITY); i++)
        if (memcmp(&cache.plans[i].problem, &problem, sizeof problem) == 0)
            return &cache.plans[i];
    plan *slot = &cache.plans[cache.made % plan_cache::CAPACITY];
    if (!make_plan(gpu, problem, slot))
        return nullptr;
    cache.made++;
    return slot;
}

template <typename T>
bool multiply(gpu *gpu, const plan &plan, descriptors &of, const blas_operands &operands) {
    T alpha = 1, beta = operands.accumulate ? 1 : 0;
    return CALL(gpu, cublasLtMatmul, gpu->blas, &of.operation, &alpha, operands.a, &of.a,
                operands.b, &of.b, &beta, operands.out, &of.out, operands.out, &of.out,
                &plan.algorithm, operands.workspace, plan.problem.workspace_bytes, gpu->stream);
}

} // namespace

bool blas_open(gpu *gpu) {
    gpu->plans = static_cast<plan_cache *>(calloc(1, sizeof(plan_cache)));
    if (!gpu->plans)
        return fail(gpu, "the host is out of memory");
    return CALL(gpu, cublasLtCreate, &gpu->blas);
}

void blas_close(gpu *gpu) {
    if (gpu->blas)
        CALL(gpu, cublasLtDestroy, gpu->blas);
    free(gpu->plans);
}

blas_outcome blas_multiply(gpu *gpu, const blas_problem &problem, const blas_operands &operands) {
    const plan *plan = has_failed(gpu) ? nullptr : find_plan(gpu, problem);
    descriptors of;
    if (!plan || !plan->has_algorithm || !describe(gpu, problem, operands.bias, &of))
        return BLAS_NOT_RUN;
    if (!(problem.arithmetic == BLAS_F64 ? multiply<double> : multiply<float>)(gpu, *plan, of,
                                                                               operands))
        return BLAS_NOT_RUN;
    return plan->uses_tensor_cores ? BLAS_RAN_ON_TENSOR_CORES : BLAS_RAN;
}

} // namespace neap_cuda
