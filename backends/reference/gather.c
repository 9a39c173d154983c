/* Reference kernels that move elements by index. */
#include "backends/reference/reference.h"

static int64_t index_for(const struct gather_args *args, int64_t picked) {
    return load_integer(args->index_dtype, args->indices,
                        args->whole_rows ? picked / args->inner : picked);
}

static int64_t table_offset(const struct gather_args *args, int64_t picked, int64_t index) {
    int64_t outer = picked / (args->picks * args->inner);
    return (outer * args->size + index) * args->inner + picked % args->inner;
}

void reference_gather(struct device *device, const struct gather_args *args, void *scratch) {
    for (int64_t i = 0; i < args->outer * args->picks * args->inner; i++) {
        int64_t index = index_for(args, i);
        if (index >= 0 && index < args->size) {
            convert_element(args->dtype, args->picked, i, args->dtype, args->table,
                            table_offset(args, i, index));
        } else {
            store_integer(args->dtype, args->picked, i, 0);
            fault_raise(args->fault, FAULT_INDEX, index, args->size);
        }
    }
}

void reference_scatter_add(struct device *device, const struct gather_args *args, void *scratch) {
    for (int64_t i = 0; i < args->outer * args->picks * args->inner; i++) {
        int64_t index = index_for(args, i);
        if (index < 0 || index >= args->size) {
            fault_raise(args->fault, FAULT_INDEX, index, args->size);
            continue;
        }
        int64_t at = table_offset(args, i, index);
        double value = load_real(args->dtype, args->picked, i);
        if (!args->keeps_larger)
            add_real(args->dtype, args->table, at, value);
        else if (value > load_real(args->dtype, args->table, at) || isnan(value))
            store_real(args->dtype, args->table, at, value);
    }
}

void reference_widen(struct device *device, const struct widen_args *args, void *scratch) {
    float *out = args->out;
    for (int64_t pick = 0; pick < args->picks; pick++) {
        int64_t row = args->indices ? load_integer(args->index_dtype, args->indices, pick) : pick;
        bool is_in_range = row >= 0 && row < args->size;
        if (!is_in_range)
            fault_raise(args->fault, FAULT_INDEX, row, args->size);
        for (int64_t i = 0; i < args->width; i++)
            *out++ =
                is_in_range ? format_element(args->format, args->table, row * args->width + i) : 0;
    }
}
