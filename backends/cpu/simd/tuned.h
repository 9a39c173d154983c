/* The tuned kernels. Their files are compiled once for each instruction set, which meson names in
 * INSTRUCTION_SET, and those that are written on `real` once more for f64. TUNED gives each copy's
 * external symbols a prefix, and ONCE names a function that has no copy for f64.
 *
 * What is rare goes to the reference kernels. */
#ifndef NEAP_BACKENDS_CPU_SIMD_TUNED_H
#define NEAP_BACKENDS_CPU_SIMD_TUNED_H

#include "backends/cpu/device/parallel.h"
#include "backends/cpu/simd/vector.h"
#include "backends/reference/reference.h"

#define JOIN_NAMES(prefix, name) prefix##_##name
#define PREFIXED(prefix, name) JOIN_NAMES(prefix, name)
#define ONCE(name) PREFIXED(INSTRUCTION_SET, name)
#define IN_F64(name) PREFIXED(INSTRUCTION_SET, f64_##name)
#define TUNED(name) BY_DTYPE(ONCE(name), IN_F64(name))

/* The copy for a kernel's arguments. Integers go with f64, whose lanes can hold any of them. */
#define IN_DTYPE(args, name) ((args)->dtype == NEAP_F32 ? ONCE(name) : IN_F64(name))

#define DECLARE_TUNED_KERNEL(name, arguments, ...) \
    void TUNED(name)(struct device * device, const struct arguments *args, void *scratch);
FOR_EACH_KERNEL(DECLARE_TUNED_KERNEL)
#undef DECLARE_TUNED_KERNEL

/* Those without a second copy that code in f64 defines or calls. */
#ifdef REAL_IS_F64
void ONCE(eliminate)(struct device *device, const struct eliminate_args *args, void *scratch);
void ONCE(substitute)(struct device *device, const struct substitute_args *args, void *scratch);
void ONCE(copy)(struct device *device, const struct copy_args *args, void *scratch);
void ONCE(matmul)(struct device *device, const struct matmul_args *args, void *scratch);
size_t ONCE(matmul_scratch)(const struct device *device, const struct matmul_args *args);
#endif

#define DECLARE_NO_SCRATCH(name, arguments)
#define DECLARE_SCRATCH(name, arguments) \
    size_t TUNED(name##_scratch)(const struct device *device, const struct arguments *args);
#define DECLARE_ROW(name, arguments, cost, cpu, ...) DECLARE_##cpu(name, arguments)
FOR_EACH_KERNEL(DECLARE_ROW)

/* Tasks' shares of an array or of scratch begin a multiple of this many elements apart, so that two
 * threads seldom write to one cache line. */
enum { CACHE_LINE = 16, REALS_PER_LINE = 64 / sizeof(real) };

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

/* As memcpy, without the call where that would take longer than the copy. */
VECTOR_INLINE void move_bytes(char *to, const char *from, int64_t bytes) {
    const int64_t size = sizeof(real);
    if (bytes % size != 0 || bytes > 256 * (int64_t)sizeof(reals)) {
        memcpy(to, from, (size_t)bytes);
        return;
    }
    for (int64_t left = bytes / size; left > 0;
         left -= LANES, to += sizeof(reals), from += sizeof(reals))
        store_up_to(to, load_up_to(from, left), left);
}

#endif
