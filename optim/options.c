/* Optimizers' defaults, and the checks on their options. */
#include "optim/optim.h"

#include "runtime/options.h"

static const char *const method_names[] = {[NEAP_SGD] = "SGD",
                                           [NEAP_ADAM] = "Adam",
                                           [NEAP_ADAMW] = "AdamW",
                                           [NEAP_RMSPROP] = "RMSprop",
                                           [NEAP_ADAFACTOR] = "Adafactor"};

static neap_optim_options defaults_of(neap_method method) {
    /* NOLINTBEGIN(bugprone-branch-clone): the macros differ */
    switch (method) {
    case NEAP_SGD: return *NEAP_SGD_OPTIONS();
    case NEAP_ADAM: return *NEAP_ADAM_OPTIONS();
    case NEAP_ADAMW: return *NEAP_ADAMW_OPTIONS();
    case NEAP_RMSPROP: return *NEAP_RMSPROP_OPTIONS();
    case NEAP_ADAFACTOR: return *NEAP_ADAFACTOR_OPTIONS();
    default: return *NEAP_OPTIM_OPTIONS_(method, 0, ); /* refused when it is used */
    }
    /* NOLINTEND(bugprone-branch-clone) */
}

void neap_optim_defaults(neap_optim_options *options, size_t size, neap_method method) {
    neap_optim_options defaults = defaults_of(method);
    options_export(options, size, &defaults);
}

struct field {
    const char *name;
    double value;
    double below; /* every field is at least 0 */
    bool is_used;
};

static bool check_field(neap_ctx *ctx, const char *method, struct field field) {
    if (!field.is_used && field.value != 0)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s has no option %s", method, field.name);
    if (field.value >= 0 && field.value < field.below)
        return true;
    return fail(ctx, NEAP_ERROR_ARGUMENT, "%s wants %s to be 0 or more and %s, got %g", method,
                field.name, field.below == 1 ? "below 1" : "finite", field.value);
}

static bool check_fields(neap_ctx *ctx, const neap_optim_options *options) {
    bool is_sgd = options->method == NEAP_SGD, is_rmsprop = options->method == NEAP_RMSPROP;
    bool is_adafactor = options->method == NEAP_ADAFACTOR;
    bool is_adam = !is_sgd && !is_rmsprop && !is_adafactor;
    const struct field fields[] = {
        {"lr", options->lr, INFINITY, true},
        {"weight_decay", options->weight_decay, INFINITY, true},
        {"momentum", options->momentum, 1, is_sgd || is_rmsprop},
        {"beta1", options->beta1, 1, is_adam},
        {"beta2", options->beta2, 1, is_adam},
        {"rho", options->rho, 1, is_rmsprop},
        {"eps", options->eps, INFINITY, !is_sgd},
        {"clip_norm", options->clip_norm, INFINITY, true},
        {"warmup_steps", (double)options->warmup_steps, INFINITY, true},
        {"cosine_steps", (double)options->cosine_steps, INFINITY, true},
        {"final_lr_fraction", options->final_lr_fraction, INFINITY, true},
        {"nesterov", options->nesterov, INFINITY, is_sgd},
        {"eps_inside_root", options->eps_inside_root, INFINITY, is_rmsprop},
        {"beta2_decay", fabs(options->beta2_decay), INFINITY, is_adafactor},
        {"eps2", options->eps2, INFINITY, is_adafactor},
        {"update_clip", options->update_clip, INFINITY, is_adafactor},
        {"lazy_rows", options->lazy_rows, INFINITY, !is_adafactor},
    };
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (!check_field(ctx, method_names[options->method], fields[i]))
            return false;
    return true;
}

static const char *adafactor_conflict_in(const neap_optim_options *options) {
    if (options->beta2_decay > 0)
        return "beta2_decay to be 0 or less";
    if (options->update_clip < 1)
        return "update_clip to be at least 1";
    if ((float)(options->eps * options->eps) == 0)
        return "an eps whose square is above 0 in f32";
    if (options->state != NEAP_STATE_F32)
        return "its state in f32: it keeps only a value for each row and column";
    return NULL;
}

static const char *memory_conflict_in(const neap_ctx *ctx, const neap_optim_options *options) {
    if ((unsigned)options->state > NEAP_STATE_INT8)
        return "state to be NEAP_STATE_F32, NEAP_STATE_BF16 or NEAP_STATE_INT8";
    if (options->state != NEAP_STATE_F32 && ctx->dtype != NEAP_F32)
        return "f32 parameters to go with a state in bf16 or int8";
    if (options->update_in_backward && options->clip_norm > 0)
        return "no clip_norm with update_in_backward: the global norm is known only after the "
               "last gradient, when the others have been applied";
    if (options->update_in_backward && options->accumulate > 1)
        return "no accumulate with update_in_backward: " WHY_NOT_IN_PARTS;
    return NULL;
}

/* NULL, or what is wrong with a combination of fields that are each in range. */
static const char *conflict_in(const neap_optim_options *options) {
    if (options->accumulate < 1)
        return "accumulate to be at least 1";
    if (options->bucket_bytes < 0 || options->bucket_bytes > NEAP_GIB(1))
        return "bucket_bytes to be from 0 to 1 GiB";
    if (options->method != NEAP_SGD && (float)options->eps == 0)
        return "eps to be above 0, or a gradient of 0 would turn its weight into NaN";
    if (options->nesterov && options->momentum == 0)
        return "a momentum to go with nesterov";
    if (options->final_lr_fraction > 1)
        return "final_lr_fraction to be at most 1";
    if (options->final_lr_fraction > 0 && options->cosine_steps == 0)
        return "cosine_steps to go with final_lr_fraction";
    return options->method == NEAP_ADAFACTOR ? adafactor_conflict_in(options) : NULL;
}

bool optim_read_options(neap_ctx *ctx, const neap_optim_options *given,
                        neap_optim_options *options) {
    bool names_method = given && given->size > offsetof(neap_optim_options, method);
    *options = defaults_of(names_method ? given->method : NEAP_ADAMW);
    if (!options_overlay(ctx, "neap_optim_options", options, given))
        return false;
    if ((unsigned)options->method >= COUNT_OF(method_names))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%d is not an optimizer's method",
                    (int)options->method);
    if (!check_fields(ctx, options))
        return false;
    const char *conflict = conflict_in(options);
    conflict = conflict ? conflict : memory_conflict_in(ctx, options);
    return !conflict ||
           fail(ctx, NEAP_ERROR_ARGUMENT, "%s wants %s", method_names[options->method], conflict);
}
