/* Hashes, and the random keys that are made of them. */
#include "runtime/hash.h"

#include "neap/checkpoint.h"
#include "neap/random.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

/* SplitMix64's step: a bijection in which every input bit reaches every output bit. */
static uint64_t mix(uint64_t x) {
    x += 0x9E3779B97F4A7C15U;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
    x = (x ^ x >> 27) * 0x94D049BB133111EBU;
    return x ^ x >> 31;
}

uint64_t hash_text(uint64_t hash, const char *text) {
    for (; *text; text++)
        hash = mix(hash ^ (unsigned char)*text);
    return mix(hash);
}

uint64_t hash_number(uint64_t hash, uint64_t number) {
    return mix(mix(hash) ^ number);
}

neap_key neap_make_key(uint64_t seed) {
    return (neap_key){.stream = mix(seed)};
}

neap_key neap_fold_key(neap_key key, uint64_t number) {
    return (neap_key){.stream = mix(mix(key.stream) ^ number), .step = key.step};
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    return XXH64(bytes, count, hash);
}

uint64_t neap_fingerprint(uint64_t earlier, const void *bytes, size_t count) {
    return hash_bytes(earlier, bytes, bytes ? count : 0);
}
