/* Reference kernels for reversible streams. */
#include "backends/kernels/math/exact_scale.h"
#include "backends/kernels/math/fixed_point.h"
#include "backends/reference/reference.h"

static void add_to_doubles(const struct stream_add_args *args) {
    double *stream = args->stream;
    const double *delta = args->delta;
    for (int64_t i = 0; i < args->count; i++) {
        stream[i] += args->subtract ? -delta[i] : delta[i];
        if (!args->subtract && !isfinite(stream[i]))
            fault_raise(args->fault, FAULT_NOT_FINITE, 0, 0);
    }
}

static void add_to_fixed_point(const struct stream_add_args *args) {
    uint64_t *stream = args->stream;
    const float *delta = args->delta;
    struct stream_tally tally = {0};
    for (int64_t i = 0; i < args->count; i++)
        stream[i] = stream_add_element(args, i, stream[i], delta[i], &tally);
    stream_add_report(args, tally);
}

void reference_stream_add(struct device *device, const struct stream_add_args *args,
                          void *scratch) {
    if (args->dtype == NEAP_F64)
        add_to_doubles(args);
    else
        add_to_fixed_point(args);
}

void reference_stream_read(struct device *device, const struct stream_read_args *args,
                           void *scratch) {
    for (int64_t i = 0; i < args->count; i++) {
        if (args->dtype == NEAP_F64) {
            const double *stream = args->stream, *other = args->other;
            ((double *)args->out)[i] = args->scale * (other ? stream[i] + other[i] : stream[i]);
        } else {
            const int64_t *stream = args->stream, *other = args->other;
            float sum = other ? (float)stream[i] + (float)other[i] : (float)stream[i];
            ((float *)args->out)[i] = (float)args->scale * sum;
        }
    }
}

void reference_stream_scale(struct device *device, const struct stream_scale_args *args,
                            void *scratch) {
    struct scale_tally tally = {0};
    for (int64_t i = 0; args->dtype == NEAP_F64 && i < args->count; i++)
        scale_double(args, i, &tally);
    for (int64_t column = 0; args->dtype == NEAP_F32 && column < args->columns; column++)
        scale_column(args, column, &tally);
    report_scaling(args, tally);
}

void reference_stream_shear(struct device *device, const struct stream_shear_args *args,
                            void *scratch) {
    uint32_t peak = 0;
    for (int64_t line = 0; line < args->outer * args->inner; line++) {
        uint32_t own = shear_line(args, line);
        peak = own > peak ? own : peak;
    }
    report_peak(args->watch, args->fault, args->fraction_bits, peak);
}

void reference_checksum(struct device *device, const struct checksum_args *args, void *scratch) {
    uint32_t sum = 0;
    for (int64_t i = 0; i < args->count; i++)
        sum += checksum_term(args->first + i, args->words[i]);
    *args->sum += sum;
}

void reference_verify(struct device *device, const struct verify_args *args, void *scratch) {
    for (int64_t i = 0; i < args->count; i++) {
        double expected = load_real(args->dtype, args->expected, i);
        double error = fabs(load_real(args->dtype, args->actual, i) - expected);
        if (!(error <= args->tolerance * (1 + fabs(expected))))
            fault_raise(args->fault, args->code,
                        float_to_bits((float)(error / (1 + fabs(expected)))),
                        float_to_bits((float)args->tolerance));
    }
}
