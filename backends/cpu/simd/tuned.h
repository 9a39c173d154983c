/* The tuned kernels. Their files are compiled once for each instruction set, which meson names in
 * INSTRUCTION_SET, and TUNED gives each copy's external symbols that name as a prefix.
 *
 * Kernels are tuned for f32, and hand what is rare to the reference ones. */
#ifndef NEAP_BACKENDS_CPU_SIMD_TUNED_H
#define NEAP_BACKENDS_CPU_SIMD_TUNED_H

#include "backends/cpu/device/parallel.h"
#include "backends/cpu/simd/vector.h"
#include "backends/reference/reference.h"

#define JOIN_NAMES(prefix, name) prefix##_##name
#define PREFIXED(prefix, name) JOIN_NAMES(prefix, name)
#define TUNED(name) PREFIXED(INSTRUCTION_SET, name)

#define DECLARE_TUNED_KERNEL(name, arguments, ...) \
    void TUNED(name)(struct device * device, const struct arguments *args, void *scratch);
FOR_EACH_KERNEL(DECLARE_TUNED_KERNEL)
#undef DECLARE_TUNED_KERNEL

#define DECLARE_NO_SCRATCH(name, arguments)
#define DECLARE_SCRATCH(name, arguments) \
    size_t TUNED(name##_scratch)(const struct device *device, const struct arguments *args);
#define DECLARE_ROW(name, arguments, cost, cpu, ...) DECLARE_##cpu(name, arguments)
FOR_EACH_KERNEL(DECLARE_ROW)

/* Tasks' shares of an array or of scratch begin a multiple of this many floats apart, so that two
 * threads seldom write to one cache line. */
enum { CACHE_LINE = 16 };

/* Calls an inline function with `dtype` as a constant first argument, so that the switches in
 * element.h leave its loops. */
#define WITH_CONSTANT_DTYPE(function, dtype, ...)                \
    do {                                                         \
        switch (dtype) {                                         \
        case NEAP_F32: function(NEAP_F32, __VA_ARGS__); break;   \
        case NEAP_F64: function(NEAP_F64, __VA_ARGS__); break;   \
        case NEAP_I32: function(NEAP_I32, __VA_ARGS__); break;   \
        case NEAP_I64: function(NEAP_I64, __VA_ARGS__); break;   \
        case NEAP_U8: function(NEAP_U8, __VA_ARGS__); break;     \
        case NEAP_BOOL: function(NEAP_BOOL, __VA_ARGS__); break; \
        }                                                        \
    } while (0)

VECTOR_INLINE void move_element(neap_dtype dtype, void *to, int64_t to_index, const void *from,
                                int64_t from_index) {
    int64_t bytes = (int64_t)element_bytes(dtype);
    memcpy((char *)to + to_index * bytes, (const char *)from + from_index * bytes, (size_t)bytes);
}

#endif
