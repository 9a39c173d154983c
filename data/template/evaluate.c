/* Runs a template's tree. */
#include "data/template/builtins.h"
#include "data/template/syntax.h"

/* Each turn of a loop and each call of a macro has variables of its own. */
struct scope {
    struct machine *machine;
    const struct scope *outer;
    struct list variables; /* as a dict's pairs */
    struct text *output;
};

enum flow { GOES_ON, BREAKS, CONTINUES };

static struct value evaluate(struct scope *scope, const struct syntax *node);
static enum flow run(struct scope *scope, const struct syntax *statements);

static void bind(struct scope *scope, struct value name, struct value x) {
    dict_set(scope->machine, (struct value){DICT, .pairs = &scope->variables}, name, x);
}

/* A global function is a macro without a body. */
static struct value look_up(const struct scope *scope, struct value name) {
    for (; scope; scope = scope->outer) {
        const struct value *found = dict_find(scope->machine, &scope->variables, name);
        if (found)
            return *found;
    }
    return is_function(name.string) ? (struct value){MACRO, .macro = NULL}
                                    : (struct value){UNDEFINED, .string = name.string};
}

static struct value output_of(struct scope *inner, const struct syntax *statements) {
    struct text text = {0};
    inner->output = &text;
    if (run(inner, statements) != GOES_ON)
        stop(inner->machine, "has a break or a continue that is not directly in a loop");
    inner->output = NULL;
    return string(text_so_far(&text));
}

static struct invocation invocation_of(struct scope *scope, struct string name,
                                       struct value subject, const struct syntax *arguments) {
    struct invocation call = {.machine = scope->machine, .name = name, .subject = subject};
    for (; arguments; arguments = arguments->next) {
        if (arguments->keyword.at)
            push(call.machine, &call.keywords, string(arguments->keyword));
        push(call.machine, arguments->keyword.at ? &call.keywords : &call.arguments,
             evaluate(scope, arguments));
    }
    return call;
}

/* A macro sees the template's own variables, and none of its caller's. */
static struct value call_macro(const struct scope *scope, const struct syntax *macro,
                               const struct invocation *call) {
    while (scope->outer)
        scope = scope->outer;
    struct scope inner = {.machine = scope->machine, .outer = scope};
    size_t position = 0;
    for (const struct syntax *name = macro->parts[0]; name; name = name->next, position++) {
        const struct value *given = position < call->arguments.count
                                        ? &call->arguments.at[position]
                                        : dict_find(call->machine, &call->keywords, name->value);
        bind(&inner, name->value, given ? *given : evaluate(&inner, name->parts[0]));
    }
    if (position < call->arguments.count)
        stop(call->machine, "gives '%.*s' too many arguments", SHOWN(macro->value.string));
    return output_of(&inner, macro->parts[1]);
}

static struct value evaluate_call(struct scope *scope, const struct syntax *node) {
    const struct syntax *function = node->parts[0];
    bool is_method = function->kind == SYNTAX_ITEM;
    if (!is_method && function->kind != SYNTAX_VARIABLE)
        stop(scope->machine, "calls what has no name");
    struct value subject = evaluate(scope, is_method ? function->parts[0] : function);
    struct value name = is_method ? evaluate(scope, function->parts[1]) : function->value;
    struct invocation call =
        invocation_of(scope, need_string(scope->machine, name), subject, node->parts[1]);
    if (is_method)
        return call_method(&call);
    return subject.kind == MACRO && subject.macro ? call_macro(scope, subject.macro, &call)
                                                  : call_function(&call);
}

static struct value evaluate_container(struct scope *scope, const struct syntax *node) {
    struct list items = {0};
    for (const struct syntax *item = node->parts[0]; item; item = item->next)
        push(scope->machine, &items, evaluate(scope, item));
    if (node->kind == SYNTAX_LIST)
        return list(items);
    struct value dict = new_dict(scope->machine, DICT);
    for (size_t i = 0; i + 1 < items.count; i += 2)
        dict_set(scope->machine, dict, items.at[i], items.at[i + 1]);
    return dict;
}

/* For a node that starts by evaluating its first part. */
static struct value evaluate_on(struct scope *scope, const struct syntax *node,
                                struct value first) {
    struct machine *machine = scope->machine;
    struct syntax *const *parts = node->parts;
    struct value bounds[3];
    struct invocation call;
    switch (node->kind) {
    case SYNTAX_ITEM: return item_of(machine, first, evaluate(scope, parts[1]));
    case SYNTAX_SLICE:
        for (int i = 0; i < 3; i++)
            bounds[i] = evaluate(scope, parts[1 + i]);
        return slice_of(machine, first, bounds);
    case SYNTAX_FILTER:
    case SYNTAX_TEST:
        call = invocation_of(scope, node->value.string, first, parts[1]);
        return node->kind == SYNTAX_TEST ? boolean(passes_test(&call)) : apply_filter(&call);
    case SYNTAX_NOT: return boolean(!is_true(first));
    case SYNTAX_AND: return is_true(first) ? evaluate(scope, parts[1]) : first;
    case SYNTAX_OR: return is_true(first) ? first : evaluate(scope, parts[1]);
    case SYNTAX_CHOICE: return evaluate(scope, parts[is_true(first) ? 1 : 2]);
    default: return operate(machine, node->value.string, first, evaluate(scope, parts[1]));
    }
}

/* A part that is left out is undefined. */
static struct value evaluate(struct scope *scope, const struct syntax *node) {
    struct machine *machine = scope->machine;
    struct value result = {0};
    if (!node)
        return result;
    machine->line = node->line;
    descend(machine);
    switch (node->kind) {
    case SYNTAX_LITERAL: result = node->value; break;
    case SYNTAX_VARIABLE: result = look_up(scope, node->value); break;
    case SYNTAX_LIST:
    case SYNTAX_DICT: result = evaluate_container(scope, node); break;
    case SYNTAX_CALL: result = evaluate_call(scope, node); break;
    case SYNTAX_OUTPUT:
        result = output_of(&(struct scope){.machine = machine, .outer = scope}, node->parts[0]);
        break;
    default: result = evaluate_on(scope, node, evaluate(scope, node->parts[0]));
    }
    machine->depth--;
    return result;
}

static void assign(struct scope *scope, const struct syntax *target, struct value x) {
    struct machine *machine = scope->machine;
    if (target->kind == SYNTAX_VARIABLE) {
        bind(scope, target->value, x);
        return;
    }
    if (target->kind == SYNTAX_ITEM) {
        struct value owner = evaluate(scope, target->parts[0]);
        if (owner.kind != NAMESPACE)
            refuse_value(machine, "sets an attribute of", owner);
        dict_set(machine, owner, target->parts[1]->value, x);
        return;
    }
    struct list items = items_of(machine, x);
    size_t count = 0;
    for (target = target->parts[0]; target && count < items.count; target = target->next)
        assign(scope, target, items.at[count++]);
    if (target || count < items.count)
        stop(machine, "unpacks %zu values into another number of names", items.count);
}

/* One namespace serves all the turns of a loop. */
static void describe_turn(struct machine *machine, struct value loop, struct list items, size_t i) {
    int64_t index = (int64_t)i, count = (int64_t)items.count;
    const struct {
        const char *name;
        struct value value;
    } facts[] = {{"first", boolean(index == 0)},
                 {"last", boolean(index == count - 1)},
                 {"index0", integer(index)},
                 {"index", integer(index + 1)},
                 {"revindex0", integer(count - index - 1)},
                 {"revindex", integer(count - index)},
                 {"length", integer(count)},
                 {"previtem", index > 0 ? items.at[i - 1] : (struct value){0}},
                 {"nextitem", index + 1 < count ? items.at[i + 1] : (struct value){0}}};
    for (size_t fact = 0; fact < sizeof facts / sizeof *facts; fact++) {
        if (i > 0) {
            loop.pairs->at[2 * fact + 1] = facts[fact].value;
            continue;
        }
        push(machine, loop.pairs, string(string_of(facts[fact].name)));
        push(machine, loop.pairs, facts[fact].value);
    }
}

static struct list items_of_loop(struct scope *scope, const struct syntax *node) {
    struct list all = items_of(scope->machine, evaluate(scope, node->parts[1])), kept = {0};
    struct scope inner = {.machine = scope->machine, .outer = scope};
    for (size_t i = 0; node->parts[2] && i < all.count; i++) {
        assign(&inner, node->parts[0], all.at[i]);
        if (is_true(evaluate(&inner, node->parts[2])))
            push(scope->machine, &kept, all.at[i]);
    }
    return node->parts[2] ? kept : all;
}

static enum flow run_loop(struct scope *scope, const struct syntax *node) {
    struct list items = items_of_loop(scope, node);
    struct value loop = new_dict(scope->machine, NAMESPACE);
    struct scope inner = {scope->machine, scope, {0}, scope->output};
    for (size_t i = 0; i < items.count; i++) {
        inner.variables.count = i > 0 ? 2 : 0; /* which keeps the loop, and its memory */
        describe_turn(scope->machine, loop, items, i);
        bind(&inner, string(string_of("loop")), loop);
        assign(&inner, node->parts[0], items.at[i]);
        if (run(&inner, node->parts[3]) == BREAKS)
            break;
    }
    return items.count == 0 ? run(&inner, node->parts[4]) : GOES_ON;
}

static enum flow run_statement(struct scope *scope, const struct syntax *node) {
    struct machine *machine = scope->machine;
    struct syntax *const *parts = node->parts;
    switch (node->kind) {
    case SYNTAX_IF: return run(scope, parts[is_true(evaluate(scope, parts[0])) ? 1 : 2]);
    case SYNTAX_FOR: return run_loop(scope, node);
    case SYNTAX_BREAK: return BREAKS;
    case SYNTAX_CONTINUE: return CONTINUES;
    case SYNTAX_SET: assign(scope, parts[0], evaluate(scope, parts[1])); break;
    case SYNTAX_MACRO: bind(scope, node->value, (struct value){MACRO, .macro = node}); break;
    default: put(machine, scope->output, printed(machine, evaluate(scope, parts[0])));
    }
    return GOES_ON;
}

static enum flow run(struct scope *scope, const struct syntax *statements) {
    enum flow flow = GOES_ON;
    descend(scope->machine);
    for (; statements && flow == GOES_ON; statements = statements->next)
        flow = run_statement(scope, statements);
    scope->machine->depth--;
    return flow;
}

struct string render(struct machine *machine, const struct syntax *statements,
                     struct value variables) {
    struct scope top = {.machine = machine, .variables = *variables.pairs};
    return output_of(&top, statements).string;
}
