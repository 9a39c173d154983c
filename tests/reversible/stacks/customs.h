/* Custom reversible layers as a user would write them, with a mistake planted on request. */
#ifndef NEAP_TESTS_REVERSIBLE_STACKS_CUSTOMS_H
#define NEAP_TESTS_REVERSIBLE_STACKS_CUSTOMS_H

#include "tests/reversible/stacks/results.h"

enum mistake {
    NO_MISTAKE,
    INVERSE_ADDS,
    INVERSE_IN_FLOATS, /* right on paper, but it rounds */
    INVERSE_RESHAPES,
    ONE_PASS_INVERSE_ADDS,
    ONE_PASS_GRADIENT_IS_OFF /* by 1% */
};

struct shear {
    int streams;
    bool has_one_pass;
    int side_inputs, side_outputs; /* those of its branch: at most one output */
    enum mistake mistake;
    double tolerance;
};

/* (a, b, ..) to (a + f(b), b, ..). Give it the child f. */
neap_layer *shear_layer(neap_layer *parent, const char *name, struct shear shear);

/* (a, b, ..) to (-b + gain * f(a'), a', ..), where a' = a - f(b). It has the weight "gain". Give
 * it the child f, which it calls twice. */
neap_layer *twist_layer(neap_layer *parent, const char *name, int streams);

/* Calls its one child, a reversible layer of two streams, twice over. */
neap_layer *wrapper_layer(neap_layer *parent, const char *name);

#endif
