/* The op cases of cases.def, and the trials that run one on given inputs. */
#ifndef NEAP_SELFTEST_CASES_H
#define NEAP_SELFTEST_CASES_H

#include "selftest/samples.h"

enum { MAX_INPUTS = 4 };

enum dtype_set {
    FLOATS = 1 << NEAP_F32 | 1 << NEAP_F64,
    INTEGERS = 1 << NEAP_I32 | 1 << NEAP_I64 | 1 << NEAP_U8,
    BOOLS = 1 << NEAP_BOOL,
    NUMBERS = FLOATS | INTEGERS,
    ALL = NUMBERS | BOOLS,
    ROUNDS = 1 << 8, /* the case rounds or ties on purpose, so finite differences do not apply */
    /* Over a repeated row x's gradient sums to 0, and of a large sum only its rounding is left. */
    CANCELS = 1 << 9,
    /* Shifting an inner axis changes nothing, so its repeat has a gradient of rounding alone. */
    CENTRES = 1 << 10,
    /* These three run in each precision, and their sums are a library's on a GPU. */
    PRODUCT = 1 << 11,
    CONVOLUTION = 1 << 12,
    CHAIN = 1 << 13 /* of products, each of which rounds the last one's results */
};

/* What the inputs hold. COARSE has so few values that many are equal. */
enum domain { ANY, POSITIVE, NONZERO, COARSE };

/* Each string is the inputs of one trial. "[2,3]" is a tensor of the trial's dtype, "?[2,3]" is
 * bool, "5#[2,3]" holds indices below 5, and "5![2,3]" also holds some -100. Large ones straddle
 * vectors, tiles and threads. */
struct input_lists {
    const char *small[10], *large[6];
};

struct op_case {
    const char *name, *call_text;
    const struct input_lists *inputs;
    int dtypes;
    enum domain domain;
    neap_tensor (*call)(const neap_tensor *inputs);
    double (*formula)(double x, double y, double z); /* NULL unless pointwise */
};

extern const struct op_case op_cases[];
extern const int op_case_count;

/* How an input lies in memory. */
enum layout { CONTIGUOUS, TRANSPOSED, STEPPED, PADDED, REPEATED, LAYOUT_COUNT };

struct trial {
    const struct op_case *op;
    const char *inputs;
    neap_dtype dtype;
    neap_precision precision; /* which the caller sets */
    int arrangement;          /* 0 for contiguous inputs; up to LAYOUT_COUNT for mixed layouts */
    int turn; /* differs between neighbours in the table, so that they share out choices */
};

/* The tensors that the trial's inputs are views of. */
struct storage {
    const struct trial *trial;
    int count;
    neap_tensor tensors[MAX_INPUTS];
    neap_shape shapes[MAX_INPUTS]; /* of the views */
};

enum trial_size { SMALL, LARGE };

typedef void trial_visitor(const struct trial *trial, void *user);
void visit_trials(const struct op_case *op, enum trial_size size, trial_visitor *visitor,
                  void *user);

struct trial_text {
    char text[192];
};

struct trial_text describe_trial(const struct trial *trial);

/* The same values in any context. */
struct storage make_storage(neap_ctx *ctx, const struct trial *trial);
neap_tensor make_gradient(const struct trial *trial, neap_tensor output);
neap_tensor input_view(const struct storage *storage, const neap_tensor *tensors, int index);

/* A neap_function of the storage's tensors, whose `user` is the storage. */
neap_tensor call_case(const neap_tensor *tensors, void *user);

bool holds_floats(neap_tensor x);

#endif
