/* The operators, filters, tests, methods and functions of templates. One that neap lacks stops the
 * rendering with its name. */
#ifndef NEAP_DATA_TEMPLATE_BUILTINS_H
#define NEAP_DATA_TEMPLATE_BUILTINS_H

#include "data/template/value.h"

/* A call of something with a name. A filter, a test and a method also have a subject. */
struct invocation {
    struct machine *machine;
    struct string name;
    struct value subject;
    struct list arguments, keywords; /* the second as a dict's pairs */
};

/* By its position or its keyword, or else undefined. */
static inline struct value argument(const struct invocation *call, size_t position,
                                    const char *keyword) {
    const struct value *named =
        dict_find(call->machine, &call->keywords, string(string_of(keyword)));
    return position < call->arguments.count ? call->arguments.at[position]
           : named                          ? *named
                                            : (struct value){0};
}

static inline bool is_given(struct value x) {
    return x.kind != UNDEFINED && x.kind != NOTHING;
}

struct builtin {
    const char *name;
    struct value (*call)(const struct invocation *call);
};

/* The table ends with a zeroed row. `kind` is for the message. */
struct value call_builtin(const struct builtin *table, const struct invocation *call,
                          const char *kind);

/* operators.c. */
struct value operate(struct machine *machine, struct string sign, struct value a, struct value b);
struct value slice_of(struct machine *machine, struct value x, const struct value bounds[3]);
bool passes_test(const struct invocation *call);

/* filters.c. */
struct value apply_filter(const struct invocation *call);

/* methods.c. */
struct value call_method(const struct invocation *call);
bool is_function(struct string name);
struct value call_function(const struct invocation *call);

/* Without those characters at its ends. Characters without an address stand for white space. */
enum ends { LEFT_END = 1, RIGHT_END = 2, BOTH_ENDS = 3 };
struct string stripped(struct string text, struct string characters, enum ends ends);

/* Undefined unless the text is a number. */
struct value number_in(struct machine *machine, struct string text);

#endif
