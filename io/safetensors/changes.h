/* What a file is about to change. The changes are gathered while the file is checked, and making
 * them allocates nothing, so a lack of memory cannot leave a model half loaded. */
#ifndef NEAP_IO_SAFETENSORS_CHANGES_H
#define NEAP_IO_SAFETENSORS_CHANGES_H

#include "io/safetensors/reader.h"

struct change;
typedef void change_maker(const struct change *change);

struct change {
    change_maker *make;
    void *subject;
    union {
        int64_t count;
        double number;
        struct {
            struct reader *reader;
            const struct entry *entry;
            struct source *source;
        };
    };
};

/* Start from the reader, with the rest zeroed. */
struct changes {
    struct reader *reader;
    struct change *list;
    size_t count;
};

/* Does nothing if `changes` is NULL. */
void changes_add(struct changes *changes, struct change change);

/* Has a dense tensor of the entry's shape overwritten with it. */
void changes_add_copy(struct changes *changes, struct tensor *target, const struct entry *entry);

/* Makes the changes in order unless an error sticks, and frees them. */
void changes_finish(struct changes *changes);

#endif
