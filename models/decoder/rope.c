/* Works out the frequencies of rotary positions from a config. */
#include "models/decoder/architecture.h"

#include <math.h>

struct scaling {
    const struct document *config;
    const json_t *given; /* rope_parameters or rope_scaling, or NULL */
    struct architecture *shape;
    struct rope *rope;
};

/* Of the given object, or else of the config itself. Trouble sticks in the context. */
static double number(const struct scaling *scaling, const char *key, double usual) {
    double value = 1;
    const json_t *owner = member_of(scaling->given, key) ? scaling->given : scaling->config->json;
    return read_positive(scaling->config, owner, key, usual, &value) ? value : 1;
}

double plain_frequency(const struct rope *rope, int64_t pair) {
    return pow(rope->base, -(double)pair / (double)rope->pairs);
}

/* `share` of each frequency stays as it is, and the rest is divided by the factor. */
static void blend(struct rope *rope, int64_t pair, double share) {
    share = fmin(fmax(share, 0), 1);
    rope->frequencies[pair] *= share + (1 - share) / rope->factor;
}

static void scale_nothing(const struct scaling *scaling) {
}

static void scale_linearly(const struct scaling *scaling) {
    scaling->rope->factor = number(scaling, "factor", NAN);
    for (int64_t pair = 0; pair < scaling->rope->pairs; pair++)
        blend(scaling->rope, pair, 0);
}

/* By the turns that a pair makes in the original context. */
static void scale_as_llama3(const struct scaling *scaling) {
    struct rope *rope = scaling->rope;
    double low = number(scaling, "low_freq_factor", NAN),
           high = number(scaling, "high_freq_factor", NAN);
    rope->factor = number(scaling, "factor", NAN);
    for (int64_t pair = 0; pair < rope->pairs; pair++) {
        double turns = (double)rope->original_context * rope->frequencies[pair] / (2 * M_PI);
        blend(rope, pair, high > low ? (turns - low) / (high - low) : turns >= low);
    }
}

/* The pair, as a real number, that makes so many turns in the original context. */
static double pair_turning(const struct rope *rope, double turns) {
    return (double)rope->pairs * log((double)rope->original_context / (2 * M_PI * turns)) /
           log(rope->base);
}

static double stretch_of(const struct scaling *scaling) {
    return number(scaling, "factor",
                  (double)scaling->shape->context / (double)scaling->rope->original_context);
}

/* YaRN (Peng and others, 2023). */
static void scale_as_yarn(const struct scaling *scaling) {
    struct rope *rope = scaling->rope;
    rope->factor = stretch_of(scaling);
    double growth = 0.1 * log(fmax(rope->factor, 1)), gain = 1 + growth;
    if (member_of(scaling->given, "mscale") && member_of(scaling->given, "mscale_all_dim"))
        gain = (1 + growth * number(scaling, "mscale", NAN)) /
               (1 + growth * number(scaling, "mscale_all_dim", NAN));
    rope->gain = number(scaling, "attention_factor", gain);
    double low = pair_turning(rope, number(scaling, "beta_fast", 32));
    double high = pair_turning(rope, number(scaling, "beta_slow", 1));
    bool truncates = flag_member(scaling->given, "truncate", true);
    low = fmax(truncates ? floor(low) : low, 0);
    high = fmin(truncates ? ceil(high) : high, 2 * (double)rope->pairs - 1);
    for (int64_t pair = 0; pair < rope->pairs; pair++)
        blend(rope, pair, 1 - ((double)pair - low) / (high == low ? 0.001 : high - low));
}

/* Past the original context LongRoPE changes the keys that came before, so the context ends there.
 */
static void scale_as_longrope(const struct scaling *scaling) {
    struct rope *rope = scaling->rope;
    const json_t *factors = member_of(scaling->given, "short_factor");
    rope->factor = stretch_of(scaling);
    rope->gain = number(scaling, "attention_factor",
                        sqrt(1 + log(fmax(rope->factor, 1)) / log((double)rope->original_context)));
    for (int64_t pair = 0; pair < rope->pairs; pair++) {
        double factor = json_number_value(json_array_get(factors, (size_t)pair));
        if (factor <= 0 || (int64_t)json_array_size(factors) != rope->pairs)
            FAIL_FILE(scaling->config,
                      "short_factor must have a number above 0 for each rotary pair");
        rope->frequencies[pair] /= factor;
    }
}

static const struct {
    const char *name;
    void (*scale)(const struct scaling *scaling);
} types[] = {{"default", scale_nothing}, {"dynamic", scale_nothing}, /* within the context */
             {"linear", scale_linearly}, {"llama3", scale_as_llama3},
             {"yarn", scale_as_yarn},    {"longrope", scale_as_longrope}};

static bool scale(const struct scaling *scaling) {
    struct string type = string_member(
        scaling->given, member_of(scaling->given, "rope_type") ? "rope_type" : "type");
    bool is_phi = scaling->shape->family->has_partial_rope;
    if (is_phi && (string_is(type, "su") || string_is(type, "yarn"))) /* its earlier names */
        type = string_of("longrope");
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (type.length == 0 || string_is(type, types[i].name)) {
            scaling->rope->type = types[i].name;
            types[i].scale(scaling);
            return is_healthy(scaling->config->ctx);
        }
    }
    return FAIL_FILE(scaling->config, "has rotary positions of the type '%.*s', which neap lacks",
                     SHOWN(type));
}

/* Gemma's windowed layers have their own base and no scaling, unless they have their own entry. */
static const json_t *find_parameters(const json_t *config, bool has_window, bool is_local) {
    const json_t *parameters = member_of(config, "rope_parameters");
    const json_t *own = member_of(parameters, has_window ? "sliding_attention" : "full_attention");
    if (is_local || (own && !member_of(config, "rope_scaling")))
        return own;
    if (json_object_size(member_of(config, "rope_scaling")) > 0)
        return member_of(config, "rope_scaling");
    return own                                       ? own
           : member_of(parameters, "full_attention") ? member_of(parameters, "full_attention")
                                                     : parameters;
}

bool read_rope(const struct document *config, struct architecture *shape, bool has_window) {
    static const char original[] = "original_max_position_embeddings";
    bool is_local = has_window && shape->family->windows == WINDOWS_IN_PATTERN;
    struct rope *rope = &shape->ropes[has_window];
    struct scaling scaling = {config, find_parameters(config->json, has_window, is_local), shape,
                              rope};
    bool has_base = member_of(scaling.given, "rope_theta") != NULL;
    rope->base =
        number(&scaling, is_local && !has_base ? "rope_local_base_freq" : "rope_theta", 10000);
    rope->gain = rope->factor = 1;
    double share = number(&scaling, "partial_rotary_factor", 1);
    int64_t turned = (int64_t)((double)shape->head_width * fmin(share, 1));
    if (share > 1 || (share < 1 && !shape->family->has_partial_rope))
        return FAIL_FILE(config, "has a partial_rotary_factor of %g, which %s cannot have", share,
                         shape->family->type);
    if (turned < 2 || turned % 2 != 0 || shape->head_width % 2 != 0 || rope->base <= 1)
        return FAIL_FILE(config, "needs an even head_dim, an even part of it that turns, and a "
                                 "rope_theta above 1");
    /* The config's own prevails, as in transformers. */
    double context = json_number_value(member_of(config->json, original));
    context = context > 0 ? context : number(&scaling, original, (double)shape->context);
    rope->original_context = (int64_t)fmin(fmax(context, 2), NEAP_MAX_CONTEXT);
    rope->pairs = turned / 2;
    for (int64_t pair = 0; pair < rope->pairs; pair++)
        rope->frequencies[pair] = plain_frequency(rope, pair);
    if (!is_healthy(config->ctx) || !scale(&scaling))
        return false;
    if (has_window && strcmp(rope->type, "longrope") == 0 &&
        rope->original_context < shape->context)
        shape->context = rope->original_context;
    return true;
}
