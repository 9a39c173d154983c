/* Reads, writes and converts single elements of any dtype, by the same rules on every back end. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_ELEMENT_H
#define NEAP_BACKENDS_KERNELS_MATH_ELEMENT_H

#include "backends/kernels/math/portable.h"
#include "neap/tensor.h"

KERNEL_INLINE bool is_float(neap_dtype dtype) {
    return dtype == NEAP_F32 || dtype == NEAP_F64;
}

/* Truncates towards zero. C leaves the values outside [low, high] undefined, and devices differ. */
KERNEL_INLINE int64_t saturate(double value, int64_t low, int64_t high) {
    bool is_low = value <= (double)low, is_high = value >= (double)high;
    int64_t inside = (int64_t)((is_low | is_high | (isnan(value) != 0)) ? 0 : value);
    return is_low ? low : is_high ? high : inside;
}

/* The same, for bounds that a double holds exactly, in fewer steps. */
KERNEL_INLINE int32_t saturate_narrow(double value, double low, double high) {
    double number = isnan(value) ? 0 : value, raised = number > low ? number : low;
    return (int32_t)(raised < high ? raised : high);
}

/* For integer dtypes and bool. */
KERNEL_INLINE int64_t load_integer(neap_dtype dtype, const void *array, int64_t i) {
    switch (dtype) {
    case NEAP_I32: return ((const int32_t *)array)[i];
    case NEAP_I64: return ((const int64_t *)array)[i];
    case NEAP_BOOL: return ((const uint8_t *)array)[i] != 0;
    default: return ((const uint8_t *)array)[i];
    }
}

KERNEL_INLINE double load_real(neap_dtype dtype, const void *array, int64_t i) {
    switch (dtype) {
    case NEAP_F32: return ((const float *)array)[i];
    case NEAP_F64: return ((const double *)array)[i];
    default: return (double)load_integer(dtype, array, i);
    }
}

/* Narrower integers wrap. */
KERNEL_INLINE void store_integer(neap_dtype dtype, void *array, int64_t i, int64_t value) {
    switch (dtype) {
    case NEAP_F32: ((float *)array)[i] = (float)value; break;
    case NEAP_F64: ((double *)array)[i] = (double)value; break;
    case NEAP_I32: ((int32_t *)array)[i] = (int32_t)value; break;
    case NEAP_I64: ((int64_t *)array)[i] = value; break;
    case NEAP_U8: ((uint8_t *)array)[i] = (uint8_t)value; break;
    case NEAP_BOOL: ((uint8_t *)array)[i] = value != 0; break;
    }
}

/* Integers saturate. */
KERNEL_INLINE void store_real(neap_dtype dtype, void *array, int64_t i, double value) {
    switch (dtype) {
    case NEAP_F32: ((float *)array)[i] = (float)value; break;
    case NEAP_F64: ((double *)array)[i] = value; break;
    case NEAP_I32: ((int32_t *)array)[i] = saturate_narrow(value, INT32_MIN, INT32_MAX); break;
    case NEAP_I64: ((int64_t *)array)[i] = saturate(value, INT64_MIN, INT64_MAX); break;
    case NEAP_U8: ((uint8_t *)array)[i] = (uint8_t)saturate_narrow(value, 0, UINT8_MAX); break;
    case NEAP_BOOL: ((uint8_t *)array)[i] = value != 0; break;
    }
}

KERNEL_INLINE void convert_element(neap_dtype to_dtype, void *to, int64_t to_index,
                                   neap_dtype from_dtype, const void *from, int64_t from_index) {
    if (is_float(from_dtype))
        store_real(to_dtype, to, to_index, load_real(from_dtype, from, from_index));
    else
        store_integer(to_dtype, to, to_index, load_integer(from_dtype, from, from_index));
}

#endif
