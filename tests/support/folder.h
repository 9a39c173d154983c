/* A temporary folder for each test, and the files in it. */
#ifndef NEAP_TESTS_SUPPORT_FOLDER_H
#define NEAP_TESTS_SUPPORT_FOLDER_H

#include "tests/support/support.h"

/* Declares a suite whose tests leave no folder behind. */
#define FOLDER_SUITE(name) TestSuite(name, .fini = remove_folder)
void remove_folder(void);

/* The path of a file in the test's folder, as scratch. */
const char *path_of(const char *name);
int count_files(void);

/* Scratch, with a zero after the end. */
struct bytes {
    const char *at;
    size_t length;
};

#define LITERAL(string) ((struct bytes){(string), sizeof(string) - 1})
#define ARRAY(type, ...) \
    ((struct bytes){(const char *)(type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})})

struct bytes read_bytes(const char *path);
bool same_bytes(struct bytes a, struct bytes b);

/* Of two names in the test's folder. */
bool same_files(const char *first, const char *second);

/* Each returns the path. The second puts the header's length, the header and the data in a row, and
 * turns ' in the header into ". */
const char *write_bytes(const char *name, struct bytes bytes);
const char *write_safetensors(const char *name, const char *header, struct bytes data);

/* Bytes in IDX's format, for dimensions below 256. */
const char *write_idx(const char *name, neap_shape shape, const uint8_t *elements);

struct named_tensors {
    neap_named_tensor *at; /* scratch */
    int count;
};

/* Every tensor of a safetensors file in the test's folder, to change some and save them again. */
struct named_tensors read_tensors(neap_ctx *ctx, const char *name);

#endif
