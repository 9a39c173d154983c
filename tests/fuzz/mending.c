/* Most mutations of a safetensors file spoil its header's length or its checksum, and would get no
 * further than those. */
#include "tests/fuzz/fuzz.h"

#include "io/safetensors/checksum.h"

#include <stdlib.h>
#include <string.h>

static void mend_length(uint8_t *bytes, size_t count) {
    const uint8_t *braces = memmem(bytes, count, "]}}", 3);
    const uint8_t *last = braces ? braces + 2 : memrchr(bytes, '}', count);
    if (!last || last < bytes + LENGTH_BYTES)
        return;
    size_t end = (size_t)(last + 1 - bytes);
    while (end < count && bytes[end] == ' ')
        end++;
    uint64_t length = end - LENGTH_BYTES;
    memcpy(bytes, &length, sizeof length);
}

static void mend_checksum(uint8_t *bytes, size_t count) {
    if (count < CHECKSUM_OFFSET + CHECKSUM_DIGITS ||
        memcmp(bytes + LENGTH_BYTES, CHECKSUM_OPENING, strlen(CHECKSUM_OPENING)) != 0)
        return;
    memset(bytes + CHECKSUM_OFFSET, '0', CHECKSUM_DIGITS);
    memcpy(bytes + CHECKSUM_OFFSET, checksum_digits(XXH64(bytes, count, 0)).text, CHECKSUM_DIGITS);
}

const char *as_mended_file(struct input input) {
    uint8_t *bytes = memcpy(malloc(input.count + 1), input.bytes, input.count);
    mend_length(bytes, input.count);
    mend_checksum(bytes, input.count);
    const char *path = as_file((struct input){bytes, input.count});
    free(bytes);
    return path;
}
