/* How the stand-ins add up products. Like the real libraries they work in the result's own type, in
 * an order that depends on the problem's shape, so a tolerance that passes here has met
 * rounding. */
#ifndef NEAP_TESTS_EMULATOR_SUMMATION_H
#define NEAP_TESTS_EMULATOR_SUMMATION_H

#include "tests/emulator/machine/tensor_cores.h"

#include <initializer_list>
#include <utility>
#include <vector>

/* For the loops that take nearly all of a stand-in's time, on arrays that are its own. */
#define UNSANITIZED __attribute__((no_sanitize("address", "undefined"), noinline))

namespace emulator {

struct summation {
    int64_t parts;  /* that a sum is split into, and which are added last */
    bool backwards; /* within a part */
    bool
        drops_bits; /* makes tf32 operands by truncation, as some kernels do, and not by rounding */
    bool on_tensor_cores;

    summation(std::initializer_list<int64_t> shape, bool uses_tensor_cores) {
        uint64_t hash = 0;
        for (int64_t size : shape)
            hash = (hash + uint64_t(size)) * 0x9E3779B97F4A7C15U;
        parts = int64_t(1) << (hash >> 62);
        backwards = hash >> 61 & 1;
        drops_bits = hash >> 60 & 1;
        on_tensor_cores = uses_tensor_cores;
    }

    float tf32(float value) const {
        return drops_bits && std::isfinite(value) ? without_low_bits(value) : to_tf32(value);
    }

    /* Calls add(term) for the terms of each part in turn, and end_part() after each. */
    template <typename Add, typename End> void visit(int64_t terms, Add add, End end_part) const {
        for (int64_t part = 0; part < parts; part++) {
            int64_t first = terms * part / parts, end = terms * (part + 1) / parts;
            for (int64_t i = first; i < end; i++)
                add(backwards ? first + end - 1 - i : i);
            if (end > first)
                end_part();
        }
    }

  private:
    static float without_low_bits(float value) {
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        bits &= ~0x1FFFU;
        memcpy(&value, &bits, sizeof bits);
        return value;
    }
};

/* Many sums side by side, each of which takes one product at a time. */
template <typename T> class sums {
  public:
    sums(size_t count, bool on_tensor_cores)
        : totals(count), part(count), group(on_tensor_cores ? count : 0) {
    }

    UNSANITIZED void add_products(const T *__restrict factors, T common) {
        T *__restrict narrow = part.data();
        double *__restrict wide = group.data();
        for (size_t i = 0, count = group.size(); i < count; i++)
            wide[i] += double(factors[i]) * common;
        for (size_t i = 0, count = group.empty() ? part.size() : 0; i < count; i++)
            narrow[i] += factors[i] * common;
        if (++grouped == TENSOR_CORE_GROUP)
            end_group();
    }

    UNSANITIZED void end_part() {
        end_group();
        for (size_t i = 0; i < part.size(); i++)
            totals[i] += std::exchange(part[i], 0);
    }

    std::vector<T> totals;

  private:
    UNSANITIZED void end_group() {
        for (size_t i = 0; i < group.size(); i++)
            part[i] = toward_zero(part[i] + std::exchange(group[i], 0));
        grouped = 0;
    }

    std::vector<T> part;
    std::vector<double> group;
    int grouped = 0;
};

} // namespace emulator

#endif
