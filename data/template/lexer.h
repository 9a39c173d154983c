/* Cuts a template into text, tags, and the words inside those. */
#ifndef NEAP_DATA_TEMPLATE_LEXER_H
#define NEAP_DATA_TEMPLATE_LEXER_H

#include "data/template/value.h"

/* Names and signs, those around tags included, are symbols. */
enum token_kind { TOKEN_END, TOKEN_TEXT, TOKEN_NAME, TOKEN_SIGN, TOKEN_LITERAL };

struct token {
    enum token_kind kind;
    int line;
    struct string text;
    struct value literal;
    struct token *next; /* the last one leads to itself */
};

const struct token *read_tokens(struct machine *machine, struct string source);

#endif
