/* The reference matrix product. */
#include "backends/kernels/math/bf16.h"
#include "backends/reference/reference.h"

static double entry(const struct matmul_args *args, const struct matrix *matrix, int64_t batch,
                    int64_t row, int64_t column) {
    int64_t at =
        matrix->transposed ? column * matrix->leading + row : row * matrix->leading + column;
    double value = matrix == &args->b && args->b_format
                       ? format_element(args->b_format, matrix->data, at)
                       : load_real(args->dtype, matrix->data, batch * matrix->batch_stride + at);
    return args->precision == NEAP_PRECISION_BF16 ? from_bf16(nearest_bf16((float)value)) : value;
}

void reference_matmul(struct device *device, const struct matmul_args *args, void *scratch) {
    neap_dtype dtype = args->dtype;
    for (int64_t batch = 0; batch < args->batches; batch++) {
        for (int64_t i = 0; i < args->m; i++) {
            for (int64_t j = 0; j < args->n; j++) {
                int64_t at = (batch * args->m + i) * args->n + j;
                double sum = args->accumulate ? load_real(dtype, args->out, at) : 0;
                for (int64_t l = 0; l < args->k; l++)
                    sum += entry(args, &args->a, batch, i, l) * entry(args, &args->b, batch, l, j);
                if (args->bias)
                    sum += load_real(dtype, args->bias, j);
                store_real(dtype, args->out, at, sum);
            }
        }
    }
}
