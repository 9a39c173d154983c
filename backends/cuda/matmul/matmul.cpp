/* The matrix product. A row-major matrix is its own transpose in cuBLAS's column-major terms, so
 * out = a b is computed as out^T = b^T a^T. */
#include "backends/cuda/libraries/blas.h"
#include "backends/cuda/matmul/matvec.h"
#include "backends/cuda/matmul/rounding.h"

namespace neap_cuda {
namespace {

constexpr int64_t MOST_BATCHES = 32768; /* at a time: a grid has only 65,535 layers */

blas_layout layout_of(const matrix &matrix, int64_t rows, int64_t columns) {
    if (matrix.transposed)
        return {rows, columns, matrix.leading, matrix.batch_stride};
    return {columns, rows, matrix.leading, matrix.batch_stride};
}

blas_arithmetic arithmetic_of(const gpu *gpu, const matmul_args &args) {
    if (args.dtype == NEAP_F64)
        return BLAS_F64;
    if (args.precision == NEAP_PRECISION_BF16 && multiplies_bf16(gpu))
        return args.out_is_narrow ? BLAS_NARROW : BLAS_BF16;
    return args.precision == NEAP_PRECISION_TF32 ? BLAS_TF32 : BLAS_F32;
}

blas_problem problem_of(const gpu *gpu, const matmul_args &args, int64_t out_leading) {
    blas_problem problem = {};
    problem.a = layout_of(args.b, args.k, args.n);
    problem.b = layout_of(args.a, args.m, args.k);
    problem.out = {args.n, args.m, out_leading, args.m * out_leading};
    problem.workspace_bytes = matmul_gpu_workspace(&args);
    problem.arithmetic = arithmetic_of(gpu, args);
    problem.transposes_a = args.b.transposed;
    problem.transposes_b = args.a.transposed;
    return problem;
}

/* An operand, and the place in scratch that stands in for it if it is a misaligned view. */
struct operand {
    char *given, *used;
    size_t bytes;
};

operand place(scratch_layout &scratch, const void *data, size_t bytes) {
    char *given = static_cast<char *>(const_cast<void *>(data));
    bool aligned = reinterpret_cast<uintptr_t>(data) % BLAS_ALIGNMENT == 0;
    return {given, aligned ? given : scratch.take<char>(int64_t(bytes)), bytes};
}

int64_t element_size(const matmul_args &args, bool is_narrow) {
    return int64_t(is_narrow ? sizeof(uint16_t) : element_bytes(args.dtype));
}

size_t span_bytes(const matmul_args &args, const blas_layout &layout, bool is_narrow) {
    int64_t last = (args.batches - 1) * layout.batch_stride + (layout.columns - 1) * layout.leading;
    return size_t((last + layout.rows) * element_size(args, is_narrow));
}

struct placement {
    void *workspace;
    operand a, b, bias, out; /* as cuBLAS names them */
};

placement place_all(scratch_layout &scratch, const matmul_args &args, const blas_problem &problem) {
    return {scratch.take<char>(int64_t(problem.workspace_bytes)),
            place(scratch, args.b.data, span_bytes(args, problem.a, args.b.is_narrow)),
            place(scratch, args.a.data, span_bytes(args, problem.b, args.a.is_narrow)),
            place(scratch, args.bias, size_t(args.n * element_size(args, args.out_is_narrow))),
            place(scratch, args.out, span_bytes(args, problem.out, args.out_is_narrow))};
}

void bring_in(gpu *gpu, const operand &operand) {
    copy_on_device(gpu, operand.used, operand.given, operand.bytes);
}

void note_outcome(gpu *gpu, const matmul_args &args, blas_outcome outcome) {
    const char *why = why_no_tensor_cores(gpu, args.dtype, args.precision);
    if (!why && args.dtype == NEAP_F32)
        why = "tensor cores: cuBLAS chose not to use them for this shape";
    if (outcome == BLAS_RAN_ON_TENSOR_CORES)
        note_provider(gpu, "cuBLAS on tensor cores", nullptr);
    else
        note_provider(gpu, "cuBLAS", why);
}

bool multiply(gpu *gpu, const matmul_args &args, blas_problem problem, const placement &at,
              bool accumulate) {
    for (int64_t first = 0; first < args.batches; first += MOST_BATCHES) {
        int64_t skip = first * element_size(args, args.out_is_narrow);
        int64_t operand_skip = first * element_size(args, args.a.is_narrow);
        problem.batches = int32_t(smaller(args.batches - first, MOST_BATCHES));
        blas_outcome outcome = blas_multiply(
            gpu, problem,
            {at.a.used + operand_skip * problem.a.batch_stride,
             at.b.used + operand_skip * problem.b.batch_stride, at.bias.used,
             at.out.used + skip * problem.out.batch_stride, at.workspace, accumulate});
        if (outcome == BLAS_NOT_RUN)
            return false;
        note_outcome(gpu, args, outcome);
    }
    return true;
}

/* False if cuBLAS cannot add the bias itself. */
bool multiply_with_bias(gpu *gpu, const matmul_args &args, blas_problem problem,
                        const placement &at) {
    if (args.batches > 1)
        return false;
    problem.has_bias = true;
    bring_in(gpu, at.bias);
    return multiply(gpu, args, problem, at, false);
}

void spread_bias(gpu *gpu, const matmul_args &args, const placement &at, int64_t out_leading) {
    int64_t rows = args.batches * args.m;
    run_copy(gpu,
             {args.dtype,
              args.dtype,
              {2, rows * args.n, {rows, args.n}},
              {at.out.used, {out_leading, 1}, args.out_is_narrow},
              {at.bias.given, {0, 1}, args.out_is_narrow}},
             nullptr);
}

/* The product that cuBLAS sees. Copies in bf16 are aligned, and so need no stand-ins. */
matmul_args as_multiplied(const gpu *gpu, scratch_layout &scratch, const matmul_args &given) {
    return given.precision == NEAP_PRECISION_BF16 ? place_rounded(gpu, scratch, given) : given;
}

void multiply_floats(gpu *gpu, const matmul_args &given, int64_t out_leading,
                     scratch_layout layout) {
    matmul_args args = as_multiplied(gpu, layout, given);
    blas_problem problem = problem_of(gpu, args, out_leading);
    placement at = place_all(layout, args, problem);
    if (args.precision == NEAP_PRECISION_BF16)
        round_operands(gpu, given, args);
    bring_in(gpu, at.a);
    bring_in(gpu, at.b);
    if (args.accumulate || out_leading > args.n)
        bring_in(gpu, at.out);
    if (!args.bias || !multiply_with_bias(gpu, args, problem, at)) {
        if (args.bias)
            spread_bias(gpu, args, at, out_leading);
        if (!multiply(gpu, args, problem, at, args.accumulate || args.bias))
            fail(gpu,
                 "cublasLtMatmulAlgoGetHeuristic has no algorithm for [%lld, %lld] by [%lld, %lld]",
                 (long long)args.m, (long long)args.k, (long long)args.k, (long long)args.n);
    }
    copy_on_device(gpu, at.out.given, at.out.used, at.out.bytes);
}

const char *floats_from(const void *data, bool is_narrow, int64_t first) {
    return data ? static_cast<const char *>(data) +
                      first * int64_t(is_narrow ? sizeof(uint16_t) : sizeof(float))
                : nullptr;
}

/* The product with some of b's lines, which are some of the columns or some of the terms. */
matmul_args slab_of(matmul_args args, int64_t first, int64_t count) {
    args.b.data = static_cast<const char *>(args.b.data) +
                  format_bytes(args.b_format, first * args.b.leading);
    if (args.b.transposed) {
        args.n = count;
        args.out = const_cast<char *>(floats_from(args.out, args.out_is_narrow, first));
        args.bias = floats_from(args.bias, args.out_is_narrow, first);
        return args;
    }
    args.k = count;
    args.a.data = floats_from(args.a.data, args.a.is_narrow,
                              args.a.transposed ? first * args.a.leading : first);
    args.accumulate |= first > 0;
    args.bias = first > 0 ? nullptr : args.bias;
    return args;
}

/* With the gaps between its lines, so that cuBLAS sees the layout that plain floats would have. */
void decode_slab(gpu *gpu, matmul_args &slab, void *to) {
    blas_layout lines = layout_of(slab.b, slab.k, slab.n);
    int64_t count = (lines.columns - 1) * lines.leading + lines.rows;
    run_widen(
        gpu, {slab.b_format, NEAP_I32, 1, 1, count, nullptr, slab.b.data, to, {}, slab.b.is_narrow},
        nullptr);
    slab.b.data = to;
}

} // namespace

void run_matmul(gpu *gpu, const matmul_args &args, void *scratch) {
    if (gpu_multiplies_vector(&args)) {
        multiply_vector(gpu, args);
        return;
    }
    scratch_layout layout = {scratch};
    int64_t lines = args.b.transposed ? args.n : args.k, most = gpu_slab_lines(&args);
    size_t decoded_bytes = gpu_decoded_bytes(&args, traits_of(gpu));
    void *decoded = layout.take<char>(int64_t(decoded_bytes));
    for (int64_t first = 0; first < lines; first += most) {
        matmul_args slab = slab_of(args, first, smaller(most, lines - first));
        slab.b.is_narrow |= gpu_takes_bf16_weight(&args, traits_of(gpu));
        if (decoded_bytes > 0)
            decode_slab(gpu, slab, decoded);
        multiply_floats(gpu, slab, args.n, layout);
    }
}

} // namespace neap_cuda
