/* The bytes that a language model learns from. */
#ifndef NEAP_CLI_CORPUS_H
#define NEAP_CLI_CORPUS_H

#include <stdint.h>

struct corpus {
    const char *name; /* for messages */
    uint8_t *bytes;   /* to be given to free, also after a failure */
    int64_t length;
};

/* Reads all of a file or a pipe, or standard input for "-". Returns the exit status. */
int read_corpus(const char *path, struct corpus *corpus);

#endif
