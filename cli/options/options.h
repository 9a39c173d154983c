/* The command's options: one table, from which parsing, checking and help all follow. */
#ifndef NEAP_CLI_OPTIONS_OPTIONS_H
#define NEAP_CLI_OPTIONS_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MAX_OPTIONS = 112, BYTE_VALUES = 256 };

/* The order of these is that of the option's choices. */
enum optimizer {
    OPTIMIZER_ADAMW,
    OPTIMIZER_ADAM,
    OPTIMIZER_SGD,
    OPTIMIZER_RMSPROP,
    OPTIMIZER_ADAFACTOR
};
enum schedule { SCHEDULE_CONSTANT, SCHEDULE_COSINE };
enum cell { CELL_LSTM, CELL_GRU };
enum memory { MEMORY_AUTO, MEMORY_STORE, MEMORY_RECOMPUTE, MEMORY_REVERSE };

/* What --resume found in its checkpoint. */
struct resumed {
    int64_t step, steps; /* where it was, and where it was to end */
    uint64_t fingerprint;
    bool lacks_base; /* it holds only what was trained on top of a pretrained model */
    char *path, *base, *texts[MAX_OPTIONS]; /* copies that the settings point to, or NULL */
};

/* NOLINTNEXTLINE(*.Padding): there is one of these, and its order is that of help */
struct settings {
    /* A field for each option, under the headings of help. One that is not given and has no default
     * is zero. */
    const char *data, *init, *save, *resume, *trace, *columns, *out, *keep_best, *log;
    const char *val_data;
    int64_t size, pairs, skip_lines, save_every;
    bool no_header, overwrite;

    const char *model, *adapter, *chat_template;
    int quantize, type; /* each a neap_format */
    bool merge;
    int64_t depth, width, heads, context, vocabulary, hidden;
    double dropout;
    int cell;

    int optimizer, schedule;
    bool no_shuffle, flip;
    int64_t crop, steps, epochs, batch, warmup, eval_every, patience;
    double lr, weight_decay, momentum, clip, val_fraction;

    const char *freeze, *unfreeze, *lora_targets, *ignore_weights;
    int64_t lora;
    double lora_alpha, lora_dropout;
    bool allow_missing, allow_extra;

    const char *prompt, *system;
    bool chat;
    int64_t length, count, slide, top_k, beams, max_length;
    double temperature, top_p, length_penalty;

    int64_t budget, host_budget, chunk_rows, accumulate;
    const char *offload;
    int memory;
    int optimizer_state; /* a neap_state_format */
    bool update_in_backward;

    const char *device, *only;
    int64_t threads;
    uint64_t seed;
    int precision; /* a neap_precision */
    bool capture, profile, quick, json, help;

    /* What else the command line says. */
    const struct command *command;
    bool only_plans;         /* the command is neap plan */
    bool given[MAX_OPTIONS]; /* by position in the table; --resume gives some too */
    int operand_count;
    char **operands; /* the arguments that are not options */

    /* What the command finds out, or decides. */
    struct neap_team *team; /* if it trains or plans */
    struct resumed resumed;
    uint64_t fingerprint; /* of the data, once it is read */
    bool keras_rmsprop;
};

/* Who takes an option. A command belongs to one or more of these. */
enum audience {
    FOR_TRAIN = 1,
    FOR_LM = 2,
    FOR_SAMPLE = 4,
    FOR_DEVICES = 8,
    FOR_SEQ2SEQ = 16,
    FOR_TRANSLATE = 32,
    FOR_CHECK = 64,
    FOR_CHAT = 128,
    FOR_TOKENIZE = 256,
    FOR_EXPORT = 512,
    FOR_PICTURES = 1024,
    FOR_PREDICT = 2048,
    FOR_EVALUATE = 4096,
    FOR_FLOW = 8192,
    FOR_TALK = FOR_SAMPLE | FOR_CHAT,
    FOR_GENERATE = FOR_TALK | FOR_TRANSLATE,
    FOR_INFER = FOR_PREDICT | FOR_EVALUATE,
    FOR_BUDGET = FOR_TRAIN | FOR_TALK | FOR_EXPORT | FOR_INFER,
    FOR_COMPUTE = FOR_TRAIN | FOR_GENERATE | FOR_CHECK | FOR_INFER,
    FOR_ALL = 0xFFFF
};

/* Each kind has its C type in struct settings. */
enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char *, and anything goes */
    OPTION_NAME,     /* const char *, not empty: a path or a device */
    OPTION_PATTERN,  /* the same, and given only once, since commas make a list of it */
    OPTION_CHOICE,   /* int */
    OPTION_COUNT,    /* int64_t, from `least` to `most` */
    OPTION_SIZE,     /* int64_t, in bytes */
    OPTION_SEED,     /* uint64_t */
    OPTION_NUMBER,   /* double, finite and not negative */
    OPTION_FRACTION, /* double, from 0 to below 1 */
};

/* All but the first are recorded in a checkpoint, and taken from it if they are left out. */
enum on_resume {
    RESUME_FORGETS, /* it names a file, or has no bearing on the bits */
    RESUME_FIXES,   /* another value is refused */
    RESUME_WARNS,   /* another value changes only the rounding */
    RESUME_MAY_CHANGE
};

struct option {
    const char *name; /* without the dashes */
    const char *placeholder;
    size_t offset;
    const char *heading; /* in help */
    const char *help;
    const char *fallback; /* the default, as a user would type it; a command may have its own */
    const char *const *choices; /* ends with NULL */
    int64_t least, most;
    enum option_kind kind;
    enum on_resume on_resume;
    int audience;
    int required_by; /* an audience too */
};

extern const struct option option_table[];
extern const int option_count;

/* The option that sets this field of `settings`, or NULL. */
const struct option *option_at(const struct settings *settings, const void *field);

/* Whether the user set this field of `settings`. */
bool is_given(const struct settings *settings, const void *field);

#endif
