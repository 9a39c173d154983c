/* Reference reductions. */
#include "backends/reference/reference.h"

/* `first` is the offset in x of the first element that goes into out[at]. */
static void sum_line(const struct reduce_args *args, int64_t first, int64_t at) {
    if (is_float(args->dtype)) {
        double sum = args->accumulate ? load_real(args->dtype, args->out, at) : 0;
        for (int64_t j = 0; j < args->length; j++)
            sum += load_real(args->dtype, args->x, (first + j * args->inner) * (1 + args->gap));
        store_real(args->dtype, args->out, at, sum);
    } else {
        int64_t sum = 0;
        for (int64_t j = 0; j < args->length; j++)
            sum += load_integer(args->dtype, args->x, first + j * args->inner);
        store_integer(args->dtype, args->out, at, sum);
    }
}

static bool is_more_extreme(const struct reduce_args *args, int64_t candidate, int64_t best) {
    bool largest = args->op == REDUCE_MAX || args->op == REDUCE_ARGMAX;
    if (!is_float(args->dtype)) {
        int64_t a = load_integer(args->dtype, args->x, candidate);
        int64_t b = load_integer(args->dtype, args->x, best);
        return largest ? a > b : a < b;
    }
    double a = load_real(args->dtype, args->x, candidate),
           b = load_real(args->dtype, args->x, best);
    return !isnan(b) && (isnan(a) || (largest ? a > b : a < b));
}

static void extreme_of_line(const struct reduce_args *args, int64_t first, int64_t at) {
    int64_t best = 0;
    for (int64_t j = 1; j < args->length; j++)
        if (is_more_extreme(args, first + j * args->inner, first + best * args->inner))
            best = j;
    if (args->op == REDUCE_ARGMAX || args->op == REDUCE_ARGMIN)
        store_integer(NEAP_I64, args->out, at, best);
    else
        convert_element(args->dtype, args->out, at, args->dtype, args->x,
                        first + best * args->inner);
}

void reference_reduce(struct device *device, const struct reduce_args *args, void *scratch) {
    for (int64_t o = 0; o < args->outer; o++) {
        for (int64_t i = 0; i < args->inner; i++) {
            int64_t first = o * args->length * args->inner + i, at = o * args->inner + i;
            if (args->op == REDUCE_SUM)
                sum_line(args, first, at);
            else
                extreme_of_line(args, first, at);
        }
    }
}
