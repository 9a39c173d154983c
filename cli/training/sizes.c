/* Checks a file's sizes against the options. */
#include "training/sizes.h"

#include "output/output.h"

#include <inttypes.h>

int adopt_size(struct settings *settings, int64_t *field, int64_t size, const char *path,
               const char *option, const char *evidence) {
    if (is_given(settings, field) && *field != size)
        return failure("%s: has %s %" PRId64 " (by %s), but --%s is %" PRId64
                       "; leave that option out",
                       path, option, size, evidence, option, *field);
    *field = size;
    return 0;
}
