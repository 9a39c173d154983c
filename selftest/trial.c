/* Turns a case's lists of shapes into trials, and a trial into tensors. */
#include "selftest/cases.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool holds_floats(neap_tensor x) {
    return neap_dtype_of(x) == NEAP_F32 || neap_dtype_of(x) == NEAP_F64;
}

struct trial_text describe_trial(const struct trial *trial) {
    struct trial_text name;
    (void)snprintf(name.text, sizeof name.text, "%s of %s %s in arrangement %d", trial->op->name,
                   trial->precision == NEAP_PRECISION_F32 ? neap_dtype_name(trial->dtype)
                                                          : neap_precision_name(trial->precision),
                   trial->inputs, trial->arrangement);
    return name;
}

/* Small inputs take every arrangement. Large ones take turns: f32 has one arrangement besides the
 * contiguous, and each other dtype has one on every third turn. */
static bool is_wanted(const struct trial *trial, enum trial_size size, int turn) {
    if (size == SMALL)
        return true;
    if ((trial->op->dtypes & CANCELS) && trial->arrangement == REPEATED)
        return false;
    if (trial->dtype == NEAP_F32)
        return trial->arrangement == 0 || trial->arrangement == 1 + turn % LAYOUT_COUNT;
    return turn % 3 == 0 && trial->arrangement == turn / 3 % (LAYOUT_COUNT + 1);
}

static void visit_forms(struct trial trial, enum trial_size size, trial_visitor *visitor,
                        void *user) {
    for (int dtype = NEAP_F32; dtype <= NEAP_BOOL; dtype++) {
        trial.dtype = (neap_dtype)dtype;
        for (trial.arrangement = 0; trial.arrangement <= LAYOUT_COUNT; trial.arrangement++)
            if ((trial.op->dtypes & 1 << dtype) && is_wanted(&trial, size, trial.turn + dtype))
                visitor(&trial, user);
    }
    if (!(trial.op->dtypes & (PRODUCT | CONVOLUTION | CHAIN)))
        return;
    trial.dtype = NEAP_F32;
    for (int precision = NEAP_PRECISION_TF32; precision <= NEAP_PRECISION_BF16; precision++) {
        trial.precision = (neap_precision)precision;
        trial.arrangement = (trial.turn + precision) % 2;
        visitor(&trial, user);
    }
}

void visit_trials(const struct op_case *op, enum trial_size size, trial_visitor *visitor,
                  void *user) {
    const char *const *list = size == SMALL ? op->inputs->small : op->inputs->large;
    for (int i = 0; list[i]; i++)
        visit_forms((struct trial){.op = op, .inputs = list[i], .turn = (int)(op - op_cases) + i},
                    size, visitor, user);
}

struct input {
    char kind; /* '[', '?', '#' or '!' */
    int limit;
    neap_shape shape;
};

static struct input parse_input(const char **cursor) {
    char *at;
    struct input input = {.limit = (int)strtol(*cursor, &at, 10)};
    input.kind = *at;
    at = strchr(at, '[') + 1;
    while (*at != ']') {
        input.shape.dims[input.shape.rank++] = strtol(at, &at, 10);
        at += *at == ',';
    }
    *cursor = at + 1 + (at[1] == ' ');
    return input;
}

static enum layout layout_of(const struct trial *trial, int index, neap_shape shape) {
    if (trial->arrangement == 0 || shape.rank == 0)
        return CONTIGUOUS;
    return (enum layout)((trial->arrangement + index) % LAYOUT_COUNT);
}

static neap_shape stored_shape(const struct trial *trial, int index, neap_shape shape) {
    enum layout layout = layout_of(trial, index, shape);
    neap_shape stored = shape;
    int last = shape.rank - 1;
    if (layout == TRANSPOSED && last > 0) {
        stored.dims[last] = shape.dims[last - 1];
        stored.dims[last - 1] = shape.dims[last];
    }
    if (layout == STEPPED)
        stored.dims[last] = 2 * shape.dims[last] + 1;
    if (layout == PADDED)
        stored.dims[last] += 3;
    if (layout == REPEATED && !(trial->op->dtypes & CENTRES))
        stored.dims[(trial->turn + index) % shape.rank] = 1;
    else if (layout == REPEATED && last > 0)
        stored.dims[0] = 1;
    return stored;
}

neap_tensor input_view(const struct storage *storage, const neap_tensor *tensors, int index) {
    neap_tensor x = tensors[index];
    neap_shape shape = storage->shapes[index];
    switch (layout_of(storage->trial, index, shape)) {
    case TRANSPOSED: return shape.rank > 1 ? neap_transpose(x, -1, -2) : x;
    case STEPPED: return neap_slice_step(x, -1, 1, NEAP_TO_END, 2);
    case PADDED: return neap_slice(x, -1, 1, -2);
    case REPEATED: return neap_broadcast(x, shape);
    default: return x;
    }
}

static neap_dtype input_dtype(const struct trial *trial, struct input input) {
    if (input.kind == '[' || input.kind == '?')
        return input.kind == '?' ? NEAP_BOOL : trial->dtype;
    if (trial->arrangement % 3 == 2 && input.kind == '#' && input.limit <= UINT8_MAX)
        return NEAP_U8;
    return trial->arrangement % 3 == 1 ? NEAP_I32 : NEAP_I64;
}

/* Floats have 23 bits or fewer, so f32 and f64 trials hold the same numbers. */
static double draw(const struct trial *trial, struct input input, uint64_t *state) {
    if (input.kind == '?')
        return next_below(state, 3) != 0;
    if (input.kind == '!' && next_below(state, 4) == 0)
        return -100;
    if (input.kind != '[')
        return next_below(state, input.limit);
    if (trial->dtype == NEAP_BOOL)
        return next_below(state, 2);
    if (trial->op->domain == COARSE)
        return next_below(state, 5) - 2;
    if (1 << trial->dtype & INTEGERS)
        return next_below(state, 2001) - 1000;
    if (trial->op->domain == ANY)
        return (float)(6 * next_real(state) - 3);
    double magnitude = (float)(0.25 + 2.5 * next_real(state));
    return trial->op->domain == NONZERO && next_below(state, 2) ? -magnitude : magnitude;
}

/* Devices make tf32 by rounding or by truncation, and a chain may round before or after it scales.
 * Values that fit come out the same either way. Other bf16 operands still have 3 bits to round. */
static double shorten(const struct trial *trial, double value) {
    if (trial->precision == NEAP_PRECISION_F32)
        return value;
    int bits = trial->precision == NEAP_PRECISION_BF16 && (trial->op->dtypes & CHAIN) ? 8 : 11,
        exponent;
    double fraction = frexp(value, &exponent);
    return ldexp(rint(ldexp(fraction, bits)), exponent - bits);
}

struct input_source {
    const struct trial *trial;
    struct input input;
    uint64_t state;
};

static double next_input(void *user) {
    struct input_source *source = user;
    double value = draw(source->trial, source->input, &source->state);
    return source->input.kind == '[' ? shorten(source->trial, value) : value;
}

struct storage make_storage(neap_ctx *ctx, const struct trial *trial) {
    struct storage storage = {.trial = trial};
    struct input_source source = {.trial = trial, .state = (uint64_t)trial->arrangement};
    for (const char *cursor = trial->inputs; *cursor; storage.count++) {
        struct input input = source.input = parse_input(&cursor);
        neap_shape shape = stored_shape(trial, storage.count, input.shape);
        storage.tensors[storage.count] =
            sample_tensor(ctx, input_dtype(trial, input), shape, next_input, &source);
        storage.shapes[storage.count] = input.shape;
    }
    return storage;
}

struct gradient_source {
    const struct trial *trial;
    uint64_t state;
};

static double next_gradient(void *user) {
    struct gradient_source *source = user;
    return shorten(source->trial, 2 * next_real(&source->state) - 1);
}

neap_tensor make_gradient(const struct trial *trial, neap_tensor output) {
    return sample_tensor(output.ctx, neap_dtype_of(output), neap_shape_of(output), next_gradient,
                         &(struct gradient_source){trial, 9});
}

neap_tensor call_case(const neap_tensor *tensors, void *user) {
    const struct storage *storage = user;
    neap_tensor inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < storage->count; i++)
        inputs[i] = input_view(storage, tensors, i);
    return storage->trial->op->call(inputs);
}
