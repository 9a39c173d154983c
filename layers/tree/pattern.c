/* Matches names against patterns. */
#include "layers/tree/pattern.h"

#include "layers/tree/layer.h"

#include <fnmatch.h>

enum { LONGEST_ALTERNATIVE = 1024, EXAMPLE_BYTES = 256 };

struct alternative {
    const char *text;
    int length;
};

/* Takes the first alternative off the pattern, which is NULL after the last. */
static struct alternative take_alternative(const char **pattern) {
    const char *text = *pattern + strspn(*pattern, " "), *end = text + strcspn(text, ",");
    *pattern = *end ? end + 1 : NULL;
    while (end > text && end[-1] == ' ')
        end--;
    return (struct alternative){text, end - text > INT16_MAX ? INT16_MAX : (int)(end - text)};
}

static bool alternative_matches(struct alternative alternative, const char *name) {
    char glob[LONGEST_ALTERNATIVE + sizeof "*..*"];
    for (int form = 0; form < 4 && alternative.length <= LONGEST_ALTERNATIVE; form++) {
        (void)snprintf(glob, sizeof glob, "%s%.*s%s", form & 1 ? "*." : "", alternative.length,
                       alternative.text, form & 2 ? ".*" : "");
        if (fnmatch(glob, name, 0) == 0)
            return true;
    }
    return false;
}

bool pattern_matches(const char *pattern, const char *name) {
    while (pattern)
        if (alternative_matches(take_alternative(&pattern), name))
            return true;
    return false;
}

struct filter {
    neap_visitor *visitor;
    void *user;
};

static void pass_parameter(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    const struct filter *filter = user;
    if (is_parameter)
        filter->visitor(name, weight, true, filter->user);
}

void visit_parameters(const neap_layer *layer, neap_visitor *visitor, void *user) {
    neap_visit(layer, pass_parameter, &(struct filter){visitor, user});
}

struct search {
    struct alternative alternative;
    bool is_found;
    int64_t seen;
    char example[EXAMPLE_BYTES];
};

static void look_at(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct search *search = user;
    search->is_found = search->is_found || alternative_matches(search->alternative, name);
    search->seen++;
    if ((search->seen & (search->seen - 1)) == 0) /* one from the middle says more than the first */
        (void)snprintf(search->example, sizeof search->example, "%s", name);
}

bool check_pattern(const neap_layer *layer, const char *pattern, weight_walk *walk,
                   const char *kind) {
    neap_ctx *ctx = layer_healthy_context(layer);
    for (pattern = pattern ? pattern : ""; pattern && is_healthy(ctx);) {
        struct search search = {.alternative = take_alternative(&pattern)};
        walk(layer, look_at, &search);
        if (search.seen == 0)
            fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT, "the model has no %s", kind);
        else if (!search.is_found)
            fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                    "no %s matches the pattern '%.*s'; their names are like '%s'", kind,
                    search.alternative.length, search.alternative.text, search.example);
    }
    return is_healthy(ctx);
}
