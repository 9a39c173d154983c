/* Weights and tensors in safetensors files, which PyTorch reads and writes too. A file holds
 * nothing of the time, the device or the memory policy, so equal weights give equal bytes. Values
 * move in small pieces, and add little to the peak. docs/files.md has the format and its limits. */
#ifndef NEAP_FILES_H
#define NEAP_FILES_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

/* Text that travels with the tensors, in UTF-8. The key "format" and those that begin with "neap."
 * are the library's own. */
typedef struct neap_metadata {
    const char *key, *value;
} neap_metadata;

typedef struct neap_named_tensor {
    const char *name;
    neap_tensor tensor;
} neap_named_tensor;

typedef struct neap_save_options {
    size_t size;
    const neap_metadata *metadata;
    int64_t metadata_count;
    const char *only;  /* a pattern, as in fine_tuning.h, for the tensors to save; NULL for all */
    bool replace_link; /* a symbolic link at the path is replaced, and not the file it leads to */
} neap_save_options;
#define NEAP_SAVE_OPTIONS(...) NEAP_OPTIONS_(neap_save_options, __VA_ARGS__)
NEAP_API void neap_save_defaults(neap_save_options *options, size_t size);

/* neap_save(layer, path, options...) saves the parameters and state at or below the layer, under
 * the names that neap_visit gives. A parameter that is not finite is an error. A file that is
 * already at `path` is replaced only once the new one is whole and on the disk. */
#define neap_save(...) NEAP_CALL2_(neap_save_with, NEAP_SAVE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_save_with(neap_layer *layer, const char *path,
                                    const neap_save_options *options);

/* neap_save_tensors(ctx, path, tensors, count, options...) does the same for any tensors, with any
 * values. A view is saved as its logical values, row-major. */
#define neap_save_tensors(...) NEAP_CALL4_(neap_save_tensors_with, NEAP_SAVE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_save_tensors_with(neap_ctx *ctx, const char *path,
                                            const neap_named_tensor *tensors, int64_t count,
                                            const neap_save_options *options);

/* Fails now if saving to `path` would, short of a full disk. Call it before a long run. */
NEAP_API neap_status neap_check_save_path(neap_ctx *ctx, const char *path);

/* Saves any bytes as safely, such as a model's config. A symbolic link at `path` is replaced. */
NEAP_API neap_status neap_save_bytes(neap_ctx *ctx, const char *path, const void *bytes,
                                     size_t count);

typedef enum neap_mismatch {
    NEAP_MISSING, /* the layer has a weight that the file lacks */
    NEAP_EXTRA    /* the file has a tensor that is left over */
} neap_mismatch;

/* `name` is valid during the call. */
typedef void neap_mismatch_visitor(const char *name, neap_mismatch mismatch, void *user);

typedef struct neap_load_options {
    size_t size;
    /* A pattern, as in fine_tuning.h, for names to pass over both in the layer and in the file. */
    const char *ignore;
    /* Such as "module.", which names on either side may have or lack. */
    const char *optional_prefix;
    neap_mismatch_visitor *report; /* hears of each mismatch, whether or not it is allowed */
    void *user;
    bool allow_missing; /* a missing weight keeps its values */
    bool allow_extra;
} neap_load_options;
#define NEAP_LOAD_OPTIONS(...) NEAP_OPTIONS_(neap_load_options, __VA_ARGS__)
NEAP_API void neap_load_defaults(neap_load_options *options, size_t size);

/* neap_load(layer, path, options...) overwrites the parameters and state at or below the layer, and
 * passes over the rest of a checkpoint. Floats of any width convert. The checksum, names, shapes,
 * dtypes and values are all checked first, so a file that is damaged, does not fit, or holds a
 * parameter that is not finite, changes nothing. */
#define neap_load(...) NEAP_CALL2_(neap_load_with, NEAP_LOAD_OPTIONS, __VA_ARGS__, )
NEAP_API neap_status neap_load_with(neap_layer *layer, const char *path,
                                    const neap_load_options *options);

/* A file that is open for reading. Strings from it are valid until it is closed. */
typedef struct neap_file neap_file;

/* Checks the header, and any checksum. NULL on failure, which every call takes. */
NEAP_API neap_file *neap_file_open(neap_ctx *ctx, const char *path);

/* Frees the header and the descriptor early; the context does so when it closes. A closed file has
 * no entries and no metadata. */
NEAP_API void neap_file_close(neap_file *file);

typedef struct neap_file_entry {
    size_t size; /* set this to sizeof(neap_file_entry) before the call */
    const char *name;
    const char *dtype; /* as the file spells it: "F32", "BF16", "I64" and so on */
    neap_shape shape;
    int64_t bytes;
} neap_file_entry;

/* Describe a tensor, by its position in order of name or by its name. False, without an error, past
 * the last one or for a name that is not there. `entry` may be NULL. */
NEAP_API bool neap_file_list(const neap_file *file, int64_t index, neap_file_entry *entry);
NEAP_API bool neap_file_find(const neap_file *file, const char *name, neap_file_entry *entry);

/* Likewise for metadata, in the file's order. neap_file_metadata gives NULL for an absent key. */
NEAP_API bool neap_file_list_metadata(const neap_file *file, int64_t index, neap_metadata *item);
NEAP_API const char *neap_file_metadata(const neap_file *file, const char *key);

/* A new tensor in the current scope. F16 and BF16 become f32; I8, I16 and U16 become int32; U32
 * becomes int64. A name that is not there is an error. */
NEAP_API neap_tensor neap_file_read(neap_file *file, const char *name);

/* Whether two of its tensors have one dtype, one shape and the same bits, as tied weights do. It
 * takes no memory from the arena. A name that is not there is an error. */
NEAP_API bool neap_file_equal(neap_file *file, const char *name, const char *other_name);

NEAP_END_DECLARATIONS
#endif
