/* Random numbers and dropout, from the same Philox code as on the CPU. */
#include "backends/cuda/common/kernel.cuh"
#include "backends/kernels/math/philox.h"

namespace neap_cuda {
namespace {

static_assert(PACK == PHILOX_WORDS);

/* The words from `first` on. They are one block unless a chunk starts inside one. */
DEVICE_INLINE philox_block words_from(neap_key key, uint64_t first) {
    philox_block words = philox(key, first / PHILOX_WORDS);
    if (first % PHILOX_WORDS == 0)
        return words;
    philox_block next = philox(key, first / PHILOX_WORDS + 1);
    for (uint64_t skipped = 0; skipped < first % PHILOX_WORDS; skipped++) {
        words = {{words.words[1], words.words[2], words.words[3], next.words[0]}};
        next = {{next.words[1], next.words[2], next.words[3], 0}};
    }
    return words;
}

template <typename T> KERNEL dropout_kernel(IN_PLACE dropout_args args) {
    T scale = T(args.scale);
    for_each_pack(args.count, [&](int64_t first, int size) {
        pack<T> x = load_floats<T>(args.x, args.is_narrow, first, size);
        philox_block bits = words_from(args.key, args.first + uint64_t(first));
        FOR_EACH_IN_PACK (i)
            x.at[i] = bits.words[i] < args.threshold ? 0 : x.at[i] * scale;
        store_floats(args.out, args.is_narrow, first, size, x);
    });
}

KERNEL_INLINE int64_t words_skipped(const random_args &args) {
    return int64_t(args.first % PHILOX_WORDS);
}

ROOMY_KERNEL random_kernel(IN_PLACE random_args args) {
    for_each_pack(words_skipped(args) + args.count, [&](int64_t first, int size) {
        double values[PHILOX_WORDS];
        random_values(&args, (args.first + uint64_t(first)) / PHILOX_WORDS, values);
        FOR_EACH_IN_PACK (i)
            if (i < size && first + i >= words_skipped(args))
                store_real(args.dtype, args.out, first + i - words_skipped(args), values[i]);
    });
}

} // namespace

void run_dropout(gpu *gpu, const dropout_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(dropout_kernel, args.dtype), grid_of_packs(gpu, args.count), args);
}

void run_random(gpu *gpu, const random_args &args, void *scratch) {
    launch(gpu, &random_kernel, grid_of_packs(gpu, words_skipped(args) + args.count), args);
}

} // namespace neap_cuda
