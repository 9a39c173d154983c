/* Copies between strided lines of elements of any size. */
#ifndef NEAP_BACKENDS_CPU_SIMD_LINES_H
#define NEAP_BACKENDS_CPU_SIMD_LINES_H

#include "backends/cpu/simd/tuned.h"

/* Each shorter length has a loop of its own. */
enum { SHORT_LINE = 6, MOST_LINES = 256 };

/* Element j of line i is starts[i] + j * stride elements from the first. */
struct lines {
    int64_t element_bytes; /* or 0, for a buffer that takes any */
    int64_t stride;
    bool are_evenly_spaced; /* and so can be transposed in registers */
    int64_t starts[MOST_LINES];
};

/* No argument is a struct. Reading one back from the stack would wait for all earlier stores, and
 * here those miss the cache. */
void ONCE(move_lines)(char *to, const struct lines *to_lines, char *from,
                      const struct lines *from_lines, int64_t count, int64_t length);

#endif
