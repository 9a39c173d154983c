/* The random numbers of every back end: Philox 4x32-10 (Salmon and others, 2011). The key's stream
 * is Philox's key, and its counter is the block's index followed by the key's step. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_PHILOX_H
#define NEAP_BACKENDS_KERNELS_MATH_PHILOX_H

#include "backends/kernels/kernels.h"

enum { PHILOX_WORDS = 4, PHILOX_ROUNDS = 10 };

#define PHILOX_MULTIPLIER_0 0xD2511F53U
#define PHILOX_MULTIPLIER_1 0xCD9E8D57U
#define PHILOX_INCREMENT_0 0x9E3779B9U
#define PHILOX_INCREMENT_1 0xBB67AE85U

struct philox_block {
    uint32_t words[PHILOX_WORDS];
};

KERNEL_INLINE struct philox_block philox(neap_key key, uint64_t block) {
    uint32_t a = (uint32_t)block, b = (uint32_t)(block >> 32);
    uint32_t c = (uint32_t)key.step, d = (uint32_t)(key.step >> 32);
    uint32_t key_low = (uint32_t)key.stream, key_high = (uint32_t)(key.stream >> 32);
    for (int round = 0; round < PHILOX_ROUNDS; round++) {
        uint64_t first = (uint64_t)PHILOX_MULTIPLIER_0 * a;
        uint64_t second = (uint64_t)PHILOX_MULTIPLIER_1 * c;
        a = (uint32_t)(second >> 32) ^ b ^ key_low;
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ key_high;
        d = (uint32_t)first;
        key_low += PHILOX_INCREMENT_0;
        key_high += PHILOX_INCREMENT_1;
    }
    struct philox_block result = {{a, b, c, d}};
    return result;
}

KERNEL_INLINE uint32_t random_word(neap_key key, uint64_t index) {
    return philox(key, index / PHILOX_WORDS).words[index % PHILOX_WORDS];
}

/* In [0, 1), from 24 bits, so that f32 and f64 hold the same number. */
KERNEL_INLINE double unit_interval(uint32_t word) {
    return (double)(word >> 8) * 0x1p-24;
}

KERNEL_INLINE double uniform_value(const struct random_args *args, uint32_t word) {
    return args->offset + args->scale * unit_interval(word);
}

KERNEL_INLINE double integer_value(const struct random_args *args, uint32_t word) {
    return args->offset + (double)((word * (uint64_t)args->scale) >> 32);
}

/* Elements 4 * block to 4 * block + 3 of the draw, before they are converted to the dtype. */
KERNEL_INLINE void random_values(const struct random_args *args, uint64_t block,
                                 double values[PHILOX_WORDS]) {
    struct philox_block bits = philox(args->key, block);
    if (args->distribution == DISTRIBUTION_NORMAL) {
        for (int i = 0; i < PHILOX_WORDS; i += 2) { /* Box and Muller */
            double radius = args->scale * sqrt(-2 * log(1 - unit_interval(bits.words[i])));
            double angle = 6.283185307179586 * unit_interval(bits.words[i + 1]);
            values[i] = args->offset + radius * cos(angle);
            values[i + 1] = args->offset + radius * sin(angle);
        }
        return;
    }
    for (int i = 0; i < PHILOX_WORDS; i++)
        values[i] = args->distribution == DISTRIBUTION_INTEGERS
                        ? integer_value(args, bits.words[i])
                        : uniform_value(args, bits.words[i]);
}

#endif
