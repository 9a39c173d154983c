/* Reference rotary positions. */
#include "backends/reference/reference.h"

static int64_t row_offset(const struct heads *of, int64_t batch, int64_t head, int64_t step) {
    return batch * of->batch_stride + head * of->head_stride + step * of->step_stride;
}

static void turn_row(const struct rotary_args *args, int64_t batch, int64_t head, int64_t step) {
    int64_t from = row_offset(&args->x, batch, head, step);
    int64_t to = row_offset(&args->out, batch, head, step);
    for (int64_t pair = 0; pair < args->width / 2; pair++) {
        int64_t first = args->interleaved ? 2 * pair : pair;
        int64_t second = first + (args->interleaved ? 1 : args->width / 2);
        double angle = (double)(args->offset + step) * rotary_frequency(args, pair);
        double a = args->gain * load_real(args->dtype, args->x.data, from + first);
        double b = args->gain * load_real(args->dtype, args->x.data, from + second);
        store_real(args->dtype, args->out.data, to + first, a * cos(angle) - b * sin(angle));
        store_real(args->dtype, args->out.data, to + second, b * cos(angle) + a * sin(angle));
    }
}

void reference_rotary(struct device *device, const struct rotary_args *args, void *scratch) {
    for (int64_t batch = 0; batch < args->batch; batch++)
        for (int64_t head = 0; head < args->heads; head++)
            for (int64_t step = 0; step < args->steps; step++)
                turn_row(args, batch, head, step);
}
