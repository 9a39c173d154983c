/* The pointwise ops, compiled from the rows of pointwise.h. One kernel per dtype holds them all:
 * every thread takes the same branch, which costs nothing beside the wait for memory, whereas a
 * kernel per expression would take minutes to compile. */
#include "backends/cuda/common/walk.cuh"
#include "backends/kernels/math/pointwise_libm.h"

#include <type_traits>

namespace neap_cuda {
namespace {

/* An int64 whose arithmetic wraps, which nvcc has no flag for. */
struct wrapping {
    int64_t value;

    DEVICE_INLINE wrapping operator+(wrapping other) const {
        return {int64_t(uint64_t(value) + uint64_t(other.value))};
    }
    DEVICE_INLINE wrapping operator-(wrapping other) const {
        return {int64_t(uint64_t(value) - uint64_t(other.value))};
    }
    DEVICE_INLINE wrapping operator*(wrapping other) const {
        return {int64_t(uint64_t(value) * uint64_t(other.value))};
    }
    DEVICE_INLINE wrapping operator-() const {
        return {int64_t(-uint64_t(value))};
    }
    DEVICE_INLINE bool operator<(wrapping other) const {
        return value < other.value;
    }
    DEVICE_INLINE bool operator>(wrapping other) const {
        return value > other.value;
    }
};

DEVICE_INLINE int64_t integer_result(pointwise_op op, wrapping x, wrapping y, wrapping p,
                                     wrapping q) {
#define IS_NAN(v) 0
#define ABS(v) ((v).value < 0 ? -(v) : (v))
#define ROW(name, expression, ...) \
    case POINTWISE_##name: return (expression).value;
    switch (op) {
        FOR_EACH_ARITHMETIC_OP(ROW)
    default: return 0;
    }
#undef ROW
#undef ABS
#undef IS_NAN
}

template <typename T> KERNEL integer_kernel(IN_PLACE map_args args) {
    wrapping p = {saturate(args.p, INT64_MIN, INT64_MAX)};
    wrapping q = {saturate(args.q, INT64_MIN, INT64_MAX)};
    for_each_place(args.walk, {&args.out, &args.x, &args.y}, [&](const place *at) {
        pack<T> x = load<T>(at[1]), y = load<T>(at[2]);
        FOR_EACH_IN_PACK (i)
            x.at[i] = T(integer_result(args.op, {x.at[i]}, {y.at[i]}, p, q));
        store(at[0], x);
    });
}

#define K(constant) T(constant)
#define IS_NAN(v) int(isnan(v))
#define ABS fabs

/* NOLINTBEGIN(bugprone-branch-clone): rows may have equal derivatives */
template <typename T>
DEVICE_INLINE T real_result(pointwise_op op, map_part part, T x, T y, T z, T g, T p, T q) {
#define ROW(name, value, dx_reads, dx, dy_reads, dy) \
    case POINTWISE_##name:                           \
        if (part == MAP_VALUE)                       \
            return value;                            \
        if (part == MAP_DX)                          \
            return dx;                               \
        return dy;
    switch (op) {
        FOR_EACH_POINTWISE_OP(ROW)
    default: return K(NAN);
    }
#undef ROW
}
/* NOLINTEND(bugprone-branch-clone) */

/* Moves the elements down by one, and puts `last` behind them. */
template <typename T> DEVICE_INLINE pack<T> shift_in(const pack<T> &values, T last) {
    return {{values.at[1], values.at[2], values.at[3], last}};
}

/* f32 gets a copy of the expressions for each element of a pack. f64's are too long for that, and
 * shifting lets its loop stay rolled without indexing registers. */
template <typename T> KERNEL real_kernel(IN_PLACE map_args args) {
    [[maybe_unused]] constexpr int copies = std::is_same_v<T, float> ? PACK : 1;
    T p = T(args.p), q = T(args.q);
    for_each_place(
        args.walk, {&args.out, &args.x, &args.y, &args.z, &args.g}, [&](const place *at) {
            pack<T> x = load<T>(at[1]), y = load<T>(at[2]), z = load<T>(at[3]), g = load<T>(at[4]);
#pragma unroll copies
            for (int i = 0; i < PACK; i++) {
                x = shift_in(
                    x, real_result(args.op, args.part, x.at[0], y.at[0], z.at[0], g.at[0], p, q));
                y = shift_in(y, K(0));
                z = shift_in(z, K(0));
                g = shift_in(g, K(0));
            }
            store(at[0], x);
        });
}

/* Both derivatives of a gate. */
template <pointwise_op OP> KERNEL gate_kernel(IN_PLACE map_args args) {
    for_each_place(
        args.walk, {&args.out, &args.dy, &args.x, &args.y, &args.g}, [&](const place *at) {
            pack<float> x = load<float>(at[2]), y = load<float>(at[3]), g = load<float>(at[4]), dx,
                        dy;
            FOR_EACH_IN_PACK (i) {
                dx.at[i] = real_result<float>(OP, MAP_DX, x.at[i], y.at[i], 0, g.at[i], 0, 0);
                dy.at[i] = real_result<float>(OP, MAP_DY, x.at[i], y.at[i], 0, g.at[i], 0, 0);
            }
            store(at[0], dx);
            store(at[1], dy);
        });
}

template <typename T> KERNEL find_nan_kernel(IN_PLACE find_nan_args args) {
    for_each_place(args.walk, {&args.x}, [&](const place *at) {
        pack<T> x = load<T>(at[0]);
        if (isnan(x.at[0]) || isnan(x.at[1]) || isnan(x.at[2]) || isnan(x.at[3]))
            raise_fault(args.fault, FAULT_NAN, args.in_derivative);
    });
}

} // namespace

void run_find_nan(gpu *gpu, const find_nan_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(find_nan_kernel, args.dtype), grid_of_walk(gpu, args.walk), args);
}

void run_map(gpu *gpu, const map_args &args, void *scratch) {
    auto *gate =
        args.op == POINTWISE_mul ? &gate_kernel<POINTWISE_mul> : &gate_kernel<POINTWISE_swiglu>;
    launch(gpu,
           args.dy.data           ? gate
           : is_float(args.dtype) ? FOR_FLOAT(real_kernel, args.dtype)
                                  : FOR_INTEGER(integer_kernel, args.dtype),
           grid_of_walk(gpu, args.walk), args);
}

} // namespace neap_cuda
