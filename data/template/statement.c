/* Parses a template's tags. */
#include "data/template/syntax.h"

static struct syntax *parse_statements(struct parser *parser);

/* The rest of a tag, and the statements up to the start of one that ends or divides them. */
static struct syntax *parse_body(struct parser *parser) {
    expect(parser, "%}");
    descend(parser->machine);
    struct syntax *statements = parse_statements(parser);
    parser->machine->depth--;
    if (parser->next->kind == TOKEN_END)
        stop(parser->machine, "ends inside a block");
    expect(parser, "{%");
    return statements;
}

static struct syntax *parse_if(struct parser *parser) {
    struct syntax *first = NULL, **otherwise = &first;
    do {
        *otherwise = new_syntax(parser, SYNTAX_IF, parse_expression(parser), NULL);
        (*otherwise)->parts[1] = parse_body(parser);
        otherwise = &(*otherwise)->parts[2];
    } while (accept(parser, "elif"));
    if (accept(parser, "else"))
        *otherwise = parse_body(parser);
    expect(parser, "endif");
    return first;
}

static struct syntax *parse_target(struct parser *parser) {
    struct syntax *name = parse_name(parser, SYNTAX_VARIABLE);
    return accept(parser, ".")
               ? new_syntax(parser, SYNTAX_ITEM, name, parse_name(parser, SYNTAX_LITERAL))
               : name;
}

static struct syntax *parse_targets(struct parser *parser) {
    bool is_bracketed = accept(parser, "(");
    struct syntax *targets = parse_tuple(parser, parse_target);
    if (is_bracketed)
        expect(parser, ")");
    return targets;
}

static struct syntax *parse_for(struct parser *parser) {
    struct syntax *node = new_syntax(parser, SYNTAX_FOR, parse_targets(parser), NULL);
    expect(parser, "in");
    node->parts[1] = parse_tuple(parser, parse_unconditional);
    if (accept(parser, "if"))
        node->parts[2] = parse_expression(parser);
    node->parts[3] = parse_body(parser);
    if (accept(parser, "else"))
        node->parts[4] = parse_body(parser);
    expect(parser, "endfor");
    return node;
}

static struct syntax *parse_set(struct parser *parser) {
    struct syntax *node = new_syntax(parser, SYNTAX_SET, parse_targets(parser), NULL);
    if (accept(parser, "=")) {
        node->parts[1] = parse_tuple(parser, parse_expression);
        return node;
    }
    struct syntax *output = new_syntax(parser, SYNTAX_OUTPUT, NULL, NULL);
    node->parts[1] = parse_filters(parser, output);
    output->parts[0] = parse_body(parser);
    expect(parser, "endset");
    return node;
}

static struct syntax *parse_macro(struct parser *parser) {
    struct syntax *node = parse_name(parser, SYNTAX_MACRO);
    expect(parser, "(");
    for (struct syntax **last = &node->parts[0]; !accept(parser, ")"); last = &(*last)->next) {
        *last = parse_name(parser, SYNTAX_VARIABLE);
        if (accept(parser, "="))
            (*last)->parts[0] = parse_expression(parser);
        if (!is_next(parser, ")"))
            expect(parser, ",");
    }
    node->parts[1] = parse_body(parser);
    expect(parser, "endmacro");
    return node;
}

/* transformers' mark around an answer. Answers are found without it, so it only prints. */
static struct syntax *parse_generation(struct parser *parser) {
    struct syntax *output = new_syntax(parser, SYNTAX_OUTPUT, parse_body(parser), NULL);
    expect(parser, "endgeneration");
    return new_syntax(parser, SYNTAX_PRINT, output, NULL);
}

static struct syntax *parse_tag(struct parser *parser) {
    static const struct {
        const char *name;
        struct syntax *(*parse)(struct parser *parser);
    } tags[] = {{"if", parse_if},
                {"for", parse_for},
                {"set", parse_set},
                {"macro", parse_macro},
                {"generation", parse_generation}};
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++)
        if (accept(parser, tags[i].name))
            return tags[i].parse(parser);
    if (accept(parser, "break"))
        return new_syntax(parser, SYNTAX_BREAK, NULL, NULL);
    if (accept(parser, "continue"))
        return new_syntax(parser, SYNTAX_CONTINUE, NULL, NULL);
    stop(parser->machine, "has the tag '%.*s', which neap lacks", SHOWN(parser->next->text));
}

static struct syntax *parse_statement(struct parser *parser) {
    if (parser->next->kind == TOKEN_TEXT) {
        struct syntax *text = new_syntax(parser, SYNTAX_LITERAL, NULL, NULL);
        text->value = string(parser->next->text);
        parser->next = parser->next->next;
        return new_syntax(parser, SYNTAX_PRINT, text, NULL);
    }
    bool prints = accept(parser, "{{");
    if (!prints)
        expect(parser, "{%");
    struct syntax *node =
        prints ? new_syntax(parser, SYNTAX_PRINT, parse_tuple(parser, parse_expression), NULL)
               : parse_tag(parser);
    expect(parser, prints ? "}}" : "%}");
    return node;
}

static bool ends_statements(const struct parser *parser) {
    struct string word = parser->next->next->text;
    return parser->next->kind == TOKEN_END ||
           (is_next(parser, "{%") && (starts_with(word, string_of("end")) ||
                                      string_is(word, "else") || string_is(word, "elif")));
}

static struct syntax *parse_statements(struct parser *parser) {
    struct syntax *first = NULL, **last = &first;
    while (!ends_statements(parser)) {
        if (parser->next->kind == TOKEN_TEXT && parser->next->text.length == 0) {
            parser->next = parser->next->next;
            continue;
        }
        *last = parse_statement(parser);
        last = &(*last)->next;
    }
    return first;
}

const struct syntax *parse_template(struct machine *machine, struct string source) {
    struct parser parser = {machine, read_tokens(machine, source)};
    machine->line = 1;
    const struct syntax *statements = parse_statements(&parser);
    if (parser.next->kind != TOKEN_END)
        stop(machine, "has '%.*s' outside any block", SHOWN(parser.next->next->text));
    return statements;
}
