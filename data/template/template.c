/* The way into the template engine, and the place to which its errors jump. */
#include "data/template/syntax.h"

#include <stdlib.h>

struct template {
    const char *name;
    const struct syntax *statements;
    struct pool tree, rendering;
    time_t opened; /* so that a conversation is the same text in every epoch */
};

static bool parse_into(struct template *template, struct machine *machine, struct string source) {
    if (setjmp(machine->escape))
        return false;
    if (source.length > MOST_TEMPLATE_BYTES)
        stop(machine, "starts a text that is longer than the limit of %d bytes",
             MOST_TEMPLATE_BYTES);
    template->statements = parse_template(machine, source);
    return true;
}

struct template *template_parse(neap_ctx *ctx, const char *name, struct string source,
                                const char *occasion) {
    struct template *template = host_allocate(ctx, 1, sizeof *template);
    if (!template)
        return NULL;
    *template = (struct template){.name = name, .opened = time(NULL)};
    struct machine machine = {
        .ctx = ctx, .name = name, .occasion = occasion, .pool = &template->tree, .line = 1};
    if (parse_into(template, &machine, source))
        return template;
    template_free(template);
    return NULL;
}

void template_free(struct template *template) {
    if (!template)
        return;
    pool_free(&template->tree);
    pool_free(&template->rendering);
    free(template);
}

struct string template_render(struct template *template, neap_ctx *ctx, const json_t *variables,
                              const char *occasion) {
    pool_free(&template->rendering);
    struct machine machine = {.ctx = ctx,
                              .name = template->name,
                              .occasion = occasion,
                              .pool = &template->rendering,
                              .now = template->opened,
                              .line = 1};
    if (setjmp(machine.escape))
        return (struct string){0};
    return render(&machine, template->statements, value_from_json(&machine, variables));
}
