/* Reads figures from what an example printed. */
#ifndef NEAP_TESTS_EXAMPLES_OUTPUT_H
#define NEAP_TESTS_EXAMPLES_OUTPUT_H

#include "tests/support/run.h"

#include <stdlib.h>

static inline double number_after(const char *output, const char *label) {
    const char *at = strstr(output, label);
    cr_assert_not_null(at, "no '%s' in: %s", label, output);
    return strtod(at + strlen(label), NULL);
}

#endif
