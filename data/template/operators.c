/* Operators, slices and tests. */
#include "data/template/builtins.h"

#include <math.h>

static struct value joined(struct machine *machine, struct value a, struct value b, int64_t times) {
    struct text text = {0};
    struct list items = {0};
    for (int64_t turn = 0; turn < times; turn++) {
        struct value part = turn == 0 ? a : b;
        spend(machine, 1, 0);
        if (a.kind == STRING)
            put(machine, &text, part.string);
        for (size_t i = 0; a.kind == LIST && i < part.list.count; i++)
            push(machine, &items, part.list.at[i]);
    }
    return a.kind == STRING ? string(text_so_far(&text)) : list(items);
}

static double calculate_reals(struct string sign, double x, double y) {
    switch (*sign.at) {
    case '+': return x + y;
    case '-': return x - y;
    case '*': return x * y;
    case '/': return sign.length == 1 ? x / y : floor(x / y);
    default: return x - y * floor(x / y);
    }
}

/* Quotients round down, and integers wrap where Python's would grow. */
static struct value calculate(struct machine *machine, struct string sign, struct value a,
                              struct value b) {
    char first = *sign.at;
    double x = as_real(a), y = as_real(b);
    if ((first == '/' || first == '%') && y == 0)
        stop(machine, "divides by zero");
    if (!is_whole(a) || !is_whole(b) || string_is(sign, "/"))
        return (struct value){REAL, .real = calculate_reals(sign, x, y)};
    int64_t i = a.integer, j = b.integer;
    if (first != '/' && first != '%')
        return integer(first == '+' ? i + j : first == '-' ? i - j : i * j);
    int64_t quotient = j == -1 ? -i : i / j - (i % j != 0 && (i < 0) != (j < 0));
    return integer(first == '/' ? quotient : i - j * quotient);
}

struct value operate(struct machine *machine, struct string sign, struct value a, struct value b) {
    char first = *sign.at;
    if (first == '=' || first == '!')
        return boolean(are_equal(machine, a, b) == (first == '='));
    if (first == '<' || first == '>') {
        int order = compare_values(machine, a, b);
        return boolean(order == 0 ? sign.length == 2 : (order < 0) == (first == '<'));
    }
    if (string_is(sign, "in"))
        return boolean(contains(machine, b, a));
    if (first == '~')
        return joined(machine, string(printed(machine, a)), string(printed(machine, b)), 2);
    if (is_number(a) && is_number(b))
        return calculate(machine, sign, a, b);
    bool is_sequence = a.kind == STRING || a.kind == LIST;
    if (is_sequence && first == '+' && b.kind == a.kind)
        return joined(machine, a, b, 2);
    if (is_sequence && first == '*' && is_whole(b))
        return joined(machine, a, a, b.integer);
    char action[32];
    (void)snprintf(action, sizeof action, "cannot apply %.*s to", SHOWN(sign));
    refuse_value(machine, action, is_number(a) || (is_sequence && first == '+') ? b : a);
}

static int64_t bound_of(struct machine *machine, struct value bound, int64_t count, int64_t step,
                        int64_t usual) {
    if (!is_given(bound))
        return usual;
    int64_t index = need_integer(machine, bound), lowest = step < 0 ? -1 : 0;
    index += index < 0 ? count : 0;
    return index < lowest ? lowest : index > count + lowest ? count + lowest : index;
}

struct value slice_of(struct machine *machine, struct value x, const struct value bounds[3]) {
    if (x.kind != LIST && x.kind != STRING)
        refuse_value(machine, "cannot slice", x);
    struct list items = items_of(machine, x), taken = {0};
    int64_t count = (int64_t)items.count;
    int64_t step = is_given(bounds[2]) ? need_integer(machine, bounds[2]) : 1;
    if (step == 0 || step > INT32_MAX || step < -INT32_MAX)
        stop(machine, "slices with a senseless step");
    int64_t at = bound_of(machine, bounds[0], count, step, step < 0 ? count - 1 : 0);
    int64_t end = bound_of(machine, bounds[1], count, step, step < 0 ? -1 : count);
    struct text text = {0};
    for (; step < 0 ? at > end : at < end; at += step) {
        if (x.kind == STRING)
            put(machine, &text, items.at[at].string);
        else
            push(machine, &taken, items.at[at]);
    }
    return x.kind == STRING ? string(text_so_far(&text)) : list(taken);
}

#define KINDS(a, b, c, d) (NEAP_BIT(a) | NEAP_BIT(b) | NEAP_BIT(c) | NEAP_BIT(d))

static const struct {
    const char *name;
    uint32_t kinds;
} kind_tests[] = {
    {"defined", ~NEAP_BIT(UNDEFINED)},
    {"undefined", NEAP_BIT(UNDEFINED)},
    {"none", NEAP_BIT(NOTHING)},
    {"boolean", NEAP_BIT(BOOLEAN)},
    {"integer", NEAP_BIT(INTEGER)},
    {"float", NEAP_BIT(REAL)},
    {"number", KINDS(BOOLEAN, INTEGER, REAL, REAL)},
    {"string", NEAP_BIT(STRING)},
    {"mapping", NEAP_BIT(DICT)},
    {"iterable", KINDS(UNDEFINED, STRING, LIST, DICT)},
    {"sequence", KINDS(UNDEFINED, STRING, LIST, DICT)},
};

static const struct {
    const char *name, *sign;
} comparisons[] = {{"eq", "=="}, {"equalto", "=="}, {"ne", "!="}, {"lt", "<"},
                   {"le", "<="}, {"gt", ">"},       {"ge", ">="}, {"in", "in"}};

bool passes_test(const struct invocation *call) {
    struct machine *machine = call->machine;
    struct value x = call->subject, other = argument(call, 0, "other");
    for (size_t i = 0; i < sizeof kind_tests / sizeof *kind_tests; i++)
        if (string_is(call->name, kind_tests[i].name))
            return kind_tests[i].kinds & NEAP_BIT(x.kind);
    for (size_t i = 0; i < sizeof comparisons / sizeof *comparisons; i++)
        if (string_is(call->name, comparisons[i].name) ||
            string_is(call->name, comparisons[i].sign))
            return is_true(operate(machine, string_of(comparisons[i].sign), x, other));
    if (string_is(call->name, "true") || string_is(call->name, "false"))
        return x.kind == BOOLEAN && x.integer == string_is(call->name, "true");
    if (string_is(call->name, "odd") || string_is(call->name, "even"))
        return (need_integer(machine, x) & 1) == string_is(call->name, "odd");
    if (string_is(call->name, "sameas"))
        return x.kind == other.kind && are_equal(machine, x, other);
    stop(machine, "uses the test '%.*s', which neap lacks", SHOWN(call->name));
}
