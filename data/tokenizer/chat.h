/* From a conversation to its tokens, and to those of them that are answers. */
#ifndef NEAP_DATA_TOKENIZER_CHAT_H
#define NEAP_DATA_TOKENIZER_CHAT_H

#include "data/tokenizer/tokenizer.h"

/* Finding each answer takes time in proportion to the whole. */
enum { MOST_TURNS = 1024 };

struct conversation {
    json_t *messages;    /* objects, each with a string for its "role" and its "content" */
    json_t *tools;       /* or NULL */
    size_t first_answer; /* earlier turns do not count */
    const char *occasion;
};

/* These leave the tokens in the tokenizer's result. With the first, the answers count, and it is an
 * error if there are none. The second ends with the prompt for one. */
bool encode_answers(neap_tokenizer *tokenizer, struct conversation conversation);
bool encode_prompt(neap_tokenizer *tokenizer, struct conversation conversation);

/* Without a template: the two joined, and the end of a text. What follows the prompt counts. */
bool encode_completion(neap_tokenizer *tokenizer, struct string prompt, struct string completion);

/* Parses the template, and tries it to learn how it ends an answer. One that is refused is no error
 * until it is used. */
void study_template(neap_tokenizer *tokenizer);

#endif
