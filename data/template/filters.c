/* The filters. Those that Jinja makes lazy give lists. */
#include "data/template/builtins.h"

#include <math.h>

/* A method of the subject as text. */
static struct value as_method(const struct invocation *call) {
    struct invocation method = *call;
    method.subject = string(printed(call->machine, call->subject));
    if (string_is(call->name, "trim"))
        method.name = string_of("strip");
    return call_method(&method);
}

static struct value to_string(const struct invocation *call) {
    return string(printed(call->machine, call->subject));
}

static struct value to_list(const struct invocation *call) {
    return list(items_of(call->machine, call->subject));
}

static struct value to_number(const struct invocation *call) {
    struct value x = call->subject, fallback = argument(call, 0, "default");
    if (x.kind == STRING)
        x = number_in(call->machine, need_string(call->machine, x));
    if (!is_number(x) && fallback.kind != UNDEFINED)
        return fallback;
    double real = is_number(x) ? as_real(x) : 0;
    if (*call->name.at == 'f')
        return (struct value){REAL, .real = real};
    return integer(is_whole(x) ? x.integer : fabs(real) < 0x1p63 ? (int64_t)real : 0);
}

static struct value length(const struct invocation *call) {
    if (call->subject.kind != STRING)
        return integer((int64_t)items_of(call->machine, call->subject).count);
    struct string text = need_string(call->machine, call->subject);
    int64_t count = 0;
    for (size_t at = 0; at < text.length; at += character_length(text, at))
        count++;
    return integer(count);
}

static struct value or_default(const struct invocation *call) {
    struct value fallback = argument(call, 0, "default_value");
    bool lacks = is_true(argument(call, 1, "boolean")) ? !is_true(call->subject)
                                                       : call->subject.kind == UNDEFINED;
    bool has_fallback = fallback.kind != UNDEFINED || call->arguments.count > 0;
    return !lacks ? call->subject : has_fallback ? fallback : string(string_of(""));
}

static struct value first_or_last(const struct invocation *call) {
    return item_of(call->machine, to_list(call), integer(*call->name.at == 'f' ? 0 : -1));
}

static struct value reverse(const struct invocation *call) {
    const struct value backwards[3] = {[2] = integer(-1)};
    return slice_of(call->machine, call->subject.kind == STRING ? call->subject : to_list(call),
                    backwards);
}

static struct value items(const struct invocation *call) {
    return list(call->subject.kind == UNDEFINED ? (struct list){0}
                                                : dict_items(call->machine, call->subject));
}

/* Follows a path such as "function.name", unless there is none. */
static struct value attribute_of(struct machine *machine, struct value x, struct value path) {
    if (path.kind != STRING)
        return is_given(path) ? item_of(machine, x, path) : x;
    for (size_t first = 0, end; first <= path.string.length; first = end + 1) {
        end = string_find(path.string, first, string_of("."));
        struct string part = substring(path.string, first, end);
        x = item_of(machine, x, x.kind == LIST ? number_in(machine, part) : string(part));
    }
    return x;
}

static struct value join(const struct invocation *call) {
    struct machine *machine = call->machine;
    struct list parts = items_of(machine, call->subject);
    struct string glue = printed(machine, argument(call, 0, "d"));
    struct value path = argument(call, 1, "attribute");
    struct text text = {0};
    for (size_t i = 0; i < parts.count; i++) {
        spend(machine, 1, 0);
        put(machine, &text, i > 0 ? glue : string_of(""));
        put(machine, &text, printed(machine, attribute_of(machine, parts.at[i], path)));
    }
    return string(text_so_far(&text));
}

/* The call of the filter or the test that an argument names, with the arguments after that. */
static struct invocation passed_on(const struct invocation *call, size_t position, struct value x) {
    struct string name = need_string(call->machine, argument(call, position, ""));
    struct list rest = {0};
    if (position + 1 < call->arguments.count)
        rest =
            (struct list){call->arguments.at + position + 1, call->arguments.count - position - 1};
    return (struct invocation){call->machine, name, x, rest, call->keywords};
}

static struct value map(const struct invocation *call) {
    struct machine *machine = call->machine;
    struct list given =
        is_true(call->subject) ? items_of(machine, call->subject) : (struct list){0};
    struct list results = {0};
    struct value path = argument(call, SIZE_MAX, "attribute");
    descend(machine);
    for (size_t i = 0; i < given.count; i++) {
        struct value result = attribute_of(machine, given.at[i], path);
        if (path.kind == UNDEFINED) {
            struct invocation filter = passed_on(call, 0, result);
            result = apply_filter(&filter);
        }
        push(machine, &results,
             result.kind == UNDEFINED ? argument(call, SIZE_MAX, "default") : result);
    }
    machine->depth--;
    return list(results);
}

/* select, reject, selectattr and rejectattr. */
static struct value choose(const struct invocation *call) {
    struct machine *machine = call->machine;
    struct list given =
        is_true(call->subject) ? items_of(machine, call->subject) : (struct list){0};
    struct list chosen = {0};
    size_t paths = call->name.length > strlen("select");
    for (size_t i = 0; i < given.count; i++) {
        struct value x =
            paths ? attribute_of(machine, given.at[i], argument(call, 0, "")) : given.at[i];
        bool passes = is_true(x);
        spend(machine, 1, 0);
        if (call->arguments.count > paths) {
            struct invocation test = passed_on(call, paths, x);
            passes = passes_test(&test);
        }
        if (passes == (*call->name.at == 's'))
            push(machine, &chosen, given.at[i]);
    }
    return list(chosen);
}

static struct value key_of(const struct invocation *call, struct value x, struct value path,
                           struct value is_case_sensitive) {
    struct value key = attribute_of(call->machine, x, path);
    if (key.kind != STRING || is_true(is_case_sensitive))
        return key;
    return call_method(
        &(struct invocation){.machine = call->machine, .name = string_of("lower"), .subject = key});
}

static struct value sorted(const struct invocation *call, struct list given, struct value path,
                           struct value is_case_sensitive, bool reverses) {
    struct list copy = {0}, keys = {0};
    for (size_t i = 0; i < given.count; i++) { /* backwards, so that equal ones keep their order */
        push(call->machine, &copy, given.at[reverses ? given.count - 1 - i : i]);
        push(call->machine, &keys, key_of(call, copy.at[i], path, is_case_sensitive));
    }
    sort_by(call->machine, copy, keys.at);
    struct invocation result = {.machine = call->machine, .subject = list(copy)};
    return reverses ? reverse(&result) : result.subject;
}

static struct value sort(const struct invocation *call) {
    return sorted(call, items_of(call->machine, call->subject), argument(call, 2, "attribute"),
                  argument(call, 1, "case_sensitive"), is_true(argument(call, 0, "reverse")));
}

static struct value dictsort(const struct invocation *call) {
    bool by_value = are_equal(call->machine, argument(call, 1, "by"), string(string_of("value")));
    return sorted(call, dict_items(call->machine, call->subject), integer(by_value),
                  argument(call, 0, "case_sensitive"), is_true(argument(call, 2, "reverse")));
}

static struct value unique(const struct invocation *call) {
    struct list given = items_of(call->machine, call->subject), kept = {0}, seen = {0};
    for (size_t i = 0; i < given.count; i++) {
        struct value key = key_of(call, given.at[i], argument(call, 1, "attribute"),
                                  argument(call, 0, "case_sensitive"));
        if (contains(call->machine, list(seen), key))
            continue;
        push(call->machine, &seen, key);
        push(call->machine, &kept, given.at[i]);
    }
    return list(kept);
}

/* transformers' own, which is json.dumps. */
static struct value tojson(const struct invocation *call) {
    struct machine *machine = call->machine;
    struct value indent = argument(call, 1, "indent"), separators = argument(call, 2, "separators");
    struct json_style style = {.comma = string_of(is_given(indent) ? "," : ", "),
                               .colon = string_of(": "),
                               .is_ascii = is_true(argument(call, 0, "ensure_ascii")),
                               .sorts_keys = is_true(argument(call, 3, "sort_keys"))};
    if (is_whole(indent))
        indent = operate(machine, string_of("*"), string(string_of(" ")), indent);
    if (is_given(indent))
        style.indent = need_string(machine, indent);
    if (is_given(separators)) {
        style.comma = need_string(machine, item_of(machine, separators, integer(0)));
        style.colon = need_string(machine, item_of(machine, separators, integer(1)));
    }
    return string(printed_as_json(machine, call->subject, style));
}

struct value apply_filter(const struct invocation *call) {
    static const struct builtin filters[] = {
        {"trim", as_method},       {"upper", as_method},    {"lower", as_method},
        {"capitalize", as_method}, {"title", as_method},    {"replace", as_method},
        {"string", to_string},     {"safe", to_string},     {"list", to_list},
        {"int", to_number},        {"float", to_number},    {"length", length},
        {"count", length},         {"default", or_default}, {"d", or_default},
        {"first", first_or_last},  {"last", first_or_last}, {"reverse", reverse},
        {"items", items},          {"join", join},          {"map", map},
        {"select", choose},        {"reject", choose},      {"selectattr", choose},
        {"rejectattr", choose},    {"sort", sort},          {"dictsort", dictsort},
        {"unique", unique},        {"tojson", tojson},      {0}};
    return call_builtin(filters, call, "filter");
}
