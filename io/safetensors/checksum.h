/* The checksum of the files that neap writes: XXH64 of all their bytes, its own digits as zeros. */
#ifndef NEAP_IO_SAFETENSORS_CHECKSUM_H
#define NEAP_IO_SAFETENSORS_CHECKSUM_H

#include "io/safetensors/header.h"

#include <inttypes.h>
#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* It is the first thing in the header, so that its digits have a fixed place in the file. */
#define CHECKSUM_OPENING "{\"" METADATA_NAME "\":{\"" CHECKSUM_KEY "\":\""
#define BLANK_CHECKSUM "0000000000000000"

enum {
    CHECKSUM_OFFSET = LENGTH_BYTES + sizeof CHECKSUM_OPENING - 1,
    CHECKSUM_DIGITS = sizeof BLANK_CHECKSUM - 1
};

struct checksum_digits {
    char text[CHECKSUM_DIGITS + 1];
};

static inline struct checksum_digits checksum_digits(uint64_t hash) {
    struct checksum_digits digits;
    (void)snprintf(digits.text, sizeof digits.text, "%016" PRIx64, hash);
    return digits;
}

#endif
