/* A template's values, which behave as Python's do. Only a namespace changes once it is made. */
#ifndef NEAP_DATA_TEMPLATE_VALUE_H
#define NEAP_DATA_TEMPLATE_VALUE_H

#include "data/template/machine.h"

enum value_kind {
    UNDEFINED,
    NOTHING,
    BOOLEAN,
    INTEGER,
    REAL,
    STRING,
    LIST,
    DICT,
    NAMESPACE,
    MACRO
};

struct list {
    struct value *at;
    size_t count;
};

/* All zeros is undefined. */
struct value {
    enum value_kind kind;
    union {
        struct string string; /* of an undefined one: its name, if it has one */
        int64_t integer;      /* of a boolean too */
        double real;
        struct list list;
        struct list *pairs; /* each key, and then its value */
        const struct syntax *macro;
    };
};

static inline struct value boolean(bool truth) {
    return (struct value){BOOLEAN, .integer = truth};
}

static inline struct value integer(int64_t number) {
    return (struct value){INTEGER, .integer = number};
}

static inline struct value string(struct string text) {
    return (struct value){STRING, .string = text};
}

static inline struct value list(struct list items) {
    return (struct value){LIST, .list = items};
}

static inline bool is_whole(struct value x) {
    return x.kind == INTEGER || x.kind == BOOLEAN;
}

static inline bool is_number(struct value x) {
    return is_whole(x) || x.kind == REAL;
}

static inline double as_real(struct value x) {
    return x.kind == REAL ? x.real : (double)x.integer;
}

/* Its room is implied, so a list that grows must have started empty. */
void push(struct machine *machine, struct list *items, struct value item);

struct value new_dict(struct machine *machine, enum value_kind kind);
void dict_set(struct machine *machine, struct value dict, struct value key, struct value item);
struct value *dict_find(struct machine *machine, const struct list *pairs, struct value key);

/* Lists of a key and its value. */
struct list dict_items(struct machine *machine, struct value dict);

struct value value_from_json(struct machine *machine, const json_t *json);

/* Stops with "`action` a list", "`action` 'name', which is undefined" and the like. */
_Noreturn void refuse_value(struct machine *machine, const char *action, struct value x);
struct string need_string(struct machine *machine, struct value x);
int64_t need_integer(struct machine *machine, struct value x);

bool is_true(struct value x);
bool are_equal(struct machine *machine, struct value a, struct value b);
int compare_values(struct machine *machine, struct value a, struct value b);
bool contains(struct machine *machine, struct value whole, struct value part);

/* What a loop sees: items, keys or characters. */
struct list items_of(struct machine *machine, struct value x);

/* x[key], which is undefined if there is none. */
struct value item_of(struct machine *machine, struct value x, struct value key);

/* The length of the character that starts there, with any guard after it. */
size_t character_length(struct string text, size_t first);

/* print.c. */
struct string printed(struct machine *machine, struct value x);

struct json_style {
    struct string indent, comma, colon; /* an indent without an address keeps to one line */
    bool is_ascii, sorts_keys;
};

struct string printed_as_json(struct machine *machine, struct value x, struct json_style style);

/* Stable, by the keys, which it sorts too. */
void sort_by(struct machine *machine, struct list items, struct value *keys);

#endif
