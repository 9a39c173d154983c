/* Stands in for cuBLASLt's products. Its one algorithm is as demanding as the caller allows: it
 * needs all the alignment that was promised, and scribbles on all the workspace that was
 * offered. */
#include "tests/emulator/libraries/cublas.h"

#include "backends/kernels/math/bf16.h"
#include "tests/emulator/libraries/summation.h"

struct cublasLtContext {
    int gpu;
};

using namespace emulator;

namespace {

struct problem {
    matmul_operation operation;
    matrix_layout a, b, d;

    bool has_bias() const {
        return operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
    }
    int64_t depth() const {
        return operation.on_a == CUBLAS_OP_N ? a.columns : a.rows;
    }
    /* Leave to use them is no promise: a product with a vector goes without. */
    bool takes_tensor_cores() const {
        return (a.type == CUDA_R_16BF || operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32) &&
               d.rows > 1 && d.columns > 1;
    }
};

size_t element_bytes(const matrix_layout &of) {
    return of.type == CUDA_R_64F ? 8 : of.type == CUDA_R_16BF ? 2 : 4;
}

size_t span_bytes(const matrix_layout &of) {
    return element_bytes(of) *
           size_t((of.batches - 1) * of.batch_stride + (of.columns - 1) * of.leading + of.rows);
}

struct bf16 {
    uint16_t upper_half;

    explicit bf16(float value) : upper_half(nearest_bf16(value)) {
    }

    operator float() const {
        uint32_t bits = uint32_t(upper_half) << 16;
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
};

struct algorithm {
    matmul_preference needs;
    uintptr_t bias_alignment;
    bool takes_tensor_cores;
};

struct operands {
    const void *a, *b, *c;
    void *d;
    double alpha, beta;
};

problem problem_of(cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
                   cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t d) {
    return {contents_of<matmul_operation>(operation), contents_of<matrix_layout>(a),
            contents_of<matrix_layout>(b), contents_of<matrix_layout>(d)};
}

cublasStatus_t check_layout(const matrix_layout &layout, const matrix_layout &d, char name) {
    REQUIRE(layout.rows >= 1 && layout.rows <= INT32_MAX && layout.columns >= 1 &&
                layout.columns <= INT32_MAX && layout.batches >= 1 && layout.batches <= 65535,
            CUBLAS_STATUS_NOT_SUPPORTED, "%c is empty or too large", name);
    REQUIRE(layout.leading >= layout.rows, CUBLAS_STATUS_INVALID_VALUE,
            "the leading dimension of %c is less than its rows", name);
    REQUIRE(layout.batches == d.batches && layout.batch_stride >= 0, CUBLAS_STATUS_INVALID_VALUE,
            "the batches of %c differ from D's", name);
    /* The real library would go on without its fastest kernels, and say nothing. */
    REQUIRE(layout.type != CUDA_R_16BF || (layout.leading % 8 == 0 && layout.batch_stride % 8 == 0),
            CUBLAS_STATUS_NOT_SUPPORTED, "the columns of %c are not aligned for tensor cores",
            name);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t check_problem(const problem &given) {
    const auto &[operation, a, b, d] = given;
    for (cublasStatus_t status :
         {check_layout(a, d, 'A'), check_layout(b, d, 'B'), check_layout(d, d, 'D')})
        if (status != CUBLAS_STATUS_SUCCESS)
            return status;
    bool is_single = operation.compute == CUBLAS_COMPUTE_32F ||
                     operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    bool is_bf16 = a.type == CUDA_R_16BF && operation.compute == CUBLAS_COMPUTE_32F;
    REQUIRE(a.type == b.type && (a.type == operation.scale || is_bf16) &&
                (d.type == operation.scale || d.type == a.type) &&
                operation.scale == (is_single ? CUDA_R_32F : CUDA_R_64F) &&
                (is_single || operation.compute == CUBLAS_COMPUTE_64F),
            CUBLAS_STATUS_NOT_SUPPORTED, "the types do not go together");
    REQUIRE(!is_bf16 || compute_capability() >= 80, CUBLAS_STATUS_NOT_SUPPORTED,
            "this GPU has no bf16");
    bool plain_b = operation.on_b == CUBLAS_OP_N;
    REQUIRE(d.rows == (operation.on_a == CUBLAS_OP_N ? a.rows : a.columns) &&
                d.columns == (plain_b ? b.columns : b.rows) &&
                given.depth() == (plain_b ? b.rows : b.columns),
            CUBLAS_STATUS_INVALID_VALUE, "the shapes do not fit");
    REQUIRE(d.batches == 1 || d.batch_stride >= d.leading * d.columns, CUBLAS_STATUS_INVALID_VALUE,
            "the batches of D overlap");
    REQUIRE(given.has_bias() || operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT,
            CUBLAS_STATUS_NOT_SUPPORTED, "that epilogue is not emulated");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t check_memory(const void *first, size_t bytes, uintptr_t alignment,
                            const char *name) {
    REQUIRE(is_device_memory(first, bytes), CUBLAS_STATUS_INVALID_VALUE,
            "%s is not all device memory", name);
    REQUIRE(reinterpret_cast<uintptr_t>(first) % alignment == 0, CUBLAS_STATUS_NOT_SUPPORTED,
            "%s is less aligned than was promised", name);
    return CUBLAS_STATUS_SUCCESS;
}

/* op(matrix) of one batch, dense and column-major. */
template <typename T, typename Operand>
std::vector<T> read_matrix(const Operand *matrix, const matrix_layout &layout, int32_t op,
                           const summation &order) {
    std::vector<T> dense(size_t(layout.rows * layout.columns));
    for (int64_t j = 0; j < layout.columns; j++) {
        const Operand *column = matrix + j * layout.leading;
        count_access(column, size_t(layout.rows) * sizeof(Operand), false);
        for (int64_t i = 0; i < layout.rows; i++)
            dense[size_t(op == CUBLAS_OP_N ? j * layout.rows + i : i * layout.columns + j)] =
                order.on_tensor_cores ? order.tf32(float(column[i])) : T(column[i]);
    }
    return dense;
}

/* The bias has the type of the output. */
template <typename T, typename Operand = T, typename Output = T>
void multiply(const problem &given, const operands &at, int64_t batch) {
    const auto &[operation, of_a, of_b, of_d] = given;
    const int64_t depth = given.depth();
    const auto rows = size_t(of_d.rows);
    summation order({of_d.rows, of_d.columns, depth}, given.takes_tensor_cores());
    auto a = read_matrix<T>(static_cast<const Operand *>(at.a) + batch * of_a.batch_stride, of_a,
                            operation.on_a, order);
    auto b = read_matrix<T>(static_cast<const Operand *>(at.b) + batch * of_b.batch_stride, of_b,
                            operation.on_b, order);
    const Output *bias = given.has_bias() ? static_cast<const Output *>(operation.bias) : nullptr;
    for (int64_t j = 0; j < of_d.columns; j++) {
        sums<T> column(rows, order.on_tensor_cores);
        order.visit(
            depth,
            [&](int64_t k) { column.add_products(&a[size_t(k) * rows], b[size_t(j * depth + k)]); },
            [&] { column.end_part(); });
        int64_t offset = batch * of_d.batch_stride + j * of_d.leading;
        const Output *c = at.beta != 0 ? static_cast<const Output *>(at.c) + offset : nullptr;
        Output *d = static_cast<Output *>(at.d) + offset;
        for (size_t i = 0; i < rows; i++)
            d[i] = Output(T(at.alpha) * column.totals[i] + (c ? T(at.beta) * T(c[i]) : 0) +
                          (bias ? T(bias[i]) : 0));
        count_access(c, rows * sizeof(Output), false);
        count_access(bias, rows * sizeof(Output), false);
        count_access(d, rows * sizeof(Output), true);
    }
}

double read_scale(const problem &given, const void *scale) {
    return given.d.type == CUDA_R_64F ? *static_cast<const double *>(scale)
                                      : *static_cast<const float *>(scale);
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    *lightHandle = new cublasLtContext{current_gpu()};
    counts.objects++;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    delete lightHandle;
    counts.objects--;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INTERNAL_ERROR ? "a failure that was asked for"
                                                  : "a broken contract";
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    REQUIRE(lightHandle->gpu == current_gpu(), CUBLAS_STATUS_INVALID_VALUE, "another GPU's handle");
    REQUIRE(requestedAlgoCount >= 1 && Cdesc == Ddesc, CUBLAS_STATUS_INVALID_VALUE,
            "only a C that is laid out as D is emulated");
    problem given = problem_of(operationDesc, Adesc, Bdesc, Ddesc);
    if (cublasStatus_t status = check_problem(given))
        return status;
    /* Nothing promises an epilogue for every problem, so callers must be able to do without. */
    if (given.has_bias() && (given.d.type == CUDA_R_64F || given.d.batches > 1))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    uintptr_t bias = reinterpret_cast<uintptr_t>(given.operation.bias) | 256;
    algorithm chosen = {contents_of<matmul_preference>(preference), bias & -bias,
                        given.takes_tensor_cores()};
    heuristicResultsArray[0] = {};
    heuristicResultsArray[0].workspaceSize = chosen.needs.workspace_bytes;
    *returnAlgoCount = 1;
    return put_contents(&heuristicResultsArray[0].algo, chosen);
}

cublasStatus_t cublasLtMatmulAlgoCapGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                 cublasLtMatmulAlgoCapAttributes_t attr, void *buf,
                                                 size_t sizeInBytes, size_t *sizeWritten) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    uint64_t flags = contents_of<algorithm>(algo).takes_tensor_cores
                         ? CUBLASLT_NUMERICAL_IMPL_FLAGS_HMMA
                         : CUBLASLT_NUMERICAL_IMPL_FLAGS_FMA;
    REQUIRE(attr == CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS && sizeInBytes == sizeof flags,
            CUBLAS_STATUS_INVALID_VALUE, "only the 64 bits of numerical flags are emulated");
    memcpy(buf, &flags, sizeof flags);
    if (sizeWritten)
        *sizeWritten = sizeof flags;
    return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion() {
    return CUBLAS_VERSION;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    BEGIN_CALL(CUBLAS_STATUS_INTERNAL_ERROR);
    REQUIRE(lightHandle->gpu == current_gpu() && is_usable(stream), CUBLAS_STATUS_INVALID_VALUE,
            "another GPU's handle or stream");
    REQUIRE(algo && Cdesc == Ddesc, CUBLAS_STATUS_INVALID_VALUE,
            "only a chosen algorithm, and a C that is laid out as D, are emulated");
    problem given = problem_of(computeDesc, Adesc, Bdesc, Ddesc);
    if (cublasStatus_t status = check_problem(given))
        return status;
    algorithm chosen = contents_of<algorithm>(algo);
    REQUIRE(workspaceSizeInBytes >= chosen.needs.workspace_bytes, CUBLAS_STATUS_INVALID_VALUE,
            "the workspace is too small for the algorithm");
    REQUIRE(given.d.type != CUDA_R_16BF ||
                chosen.needs.reduction_schemes == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            CUBLAS_STATUS_NOT_SUPPORTED, "the real library may add partial sums in bf16");
    size_t bias_bytes = given.has_bias() ? size_t(given.d.rows) * element_bytes(given.d) : 0;
    for (cublasStatus_t status :
         {check_memory(A, span_bytes(given.a), chosen.needs.alignments[0], "A"),
          check_memory(B, span_bytes(given.b), chosen.needs.alignments[1], "B"),
          check_memory(C, span_bytes(given.d), chosen.needs.alignments[2], "C"),
          check_memory(D, span_bytes(given.d), chosen.needs.alignments[3], "D"),
          check_memory(given.operation.bias, bias_bytes, chosen.bias_alignment, "the bias"),
          check_memory(workspace, workspaceSizeInBytes, 256, "the workspace")})
        if (status != CUBLAS_STATUS_SUCCESS)
            return status;

    operands at = {A, B, C, D, read_scale(given, alpha), read_scale(given, beta)};
    auto *multiply_one = given.d.type == CUDA_R_16BF   ? &multiply<float, bf16, bf16>
                         : given.a.type == CUDA_R_16BF ? &multiply<float, bf16>
                         : given.a.type == CUDA_R_64F  ? &multiply<double>
                                                       : &multiply<float>;
    counts.library_calls++;
    enqueue(stream, [=] {
        scribble(workspace, workspaceSizeInBytes);
        for (int64_t batch = 0; batch < given.d.batches; batch++)
            multiply_one(given, at, batch);
    });
    return CUBLAS_STATUS_SUCCESS;
}
