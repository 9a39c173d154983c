/* Makes, compares and looks into values. */
#include "data/template/value.h"
#include "io/text/utf8.h"

void push(struct machine *machine, struct list *items, struct value item) {
    enum { FIRST_ROOM = 4 };
    size_t count = items->count;
    if (count == 0) {
        items->at = take(machine, FIRST_ROOM, sizeof item);
    } else if (count >= FIRST_ROOM && (count & (count - 1)) == 0) {
        items->at = memcpy(take(machine, 2 * count, sizeof item), items->at, count * sizeof item);
    }
    items->at[items->count++] = item;
}

struct value new_dict(struct machine *machine, enum value_kind kind) {
    return (struct value){kind, .pairs = take(machine, 1, sizeof(struct list))};
}

struct value *dict_find(struct machine *machine, const struct list *pairs, struct value key) {
    for (size_t i = 0; i < pairs->count; i += 2)
        if (are_equal(machine, pairs->at[i], key))
            return &pairs->at[i + 1];
    return NULL;
}

void dict_set(struct machine *machine, struct value dict, struct value key, struct value item) {
    struct value *old = dict_find(machine, dict.pairs, key);
    if (old) {
        *old = item;
        return;
    }
    push(machine, dict.pairs, key);
    push(machine, dict.pairs, item);
}

struct list dict_items(struct machine *machine, struct value dict) {
    if (dict.kind != DICT)
        refuse_value(machine, "wants the items of", dict);
    struct list items = {0};
    for (size_t i = 0; i < dict.pairs->count; i += 2)
        push(machine, &items, list((struct list){dict.pairs->at + i, 2}));
    return items;
}

static struct value container_from_json(struct machine *machine, json_t *json) {
    descend(machine);
    struct value result = json_is_array(json) ? list((struct list){0}) : new_dict(machine, DICT);
    for (size_t i = 0; i < json_array_size(json); i++)
        push(machine, &result.list, value_from_json(machine, json_array_get(json, i)));
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        push(machine, result.pairs, string(string_of(json_object_iter_key(at))));
        push(machine, result.pairs, value_from_json(machine, json_object_iter_value(at)));
    }
    machine->depth--;
    return result;
}

struct value value_from_json(struct machine *machine, const json_t *json) {
    switch (json_typeof(json)) {
    case JSON_OBJECT:
    case JSON_ARRAY: return container_from_json(machine, (json_t *)json);
    case JSON_STRING: return string(json_as_string(json));
    case JSON_INTEGER: return integer(json_integer_value(json));
    case JSON_REAL: return (struct value){REAL, .real = json_real_value(json)};
    case JSON_TRUE:
    case JSON_FALSE: return boolean(json_is_true(json));
    case JSON_NULL: break;
    }
    return (struct value){.kind = NOTHING};
}

void refuse_value(struct machine *machine, const char *action, struct value x) {
    static const char *const kinds[] = {"what is undefined", "none",     "a boolean", "an integer",
                                        "a float",           "a string", "a list",    "a dict",
                                        "a namespace",       "a macro"};
    if (x.kind == UNDEFINED && x.string.length > 0)
        stop(machine, "%s '%.*s', which is undefined", action, SHOWN(x.string));
    stop(machine, "%s %s", action, kinds[x.kind]);
}

struct string need_string(struct machine *machine, struct value x) {
    if (x.kind != STRING)
        refuse_value(machine, "wants a string, and has", x);
    spend(machine, 0, x.string.length);
    return x.string;
}

int64_t need_integer(struct machine *machine, struct value x) {
    if (!is_whole(x))
        refuse_value(machine, "wants an integer, and has", x);
    return x.integer;
}

bool is_true(struct value x) {
    switch (x.kind) {
    case UNDEFINED:
    case NOTHING: return false;
    case BOOLEAN:
    case INTEGER:
    case REAL: return as_real(x) != 0;
    case STRING: return x.string.length > 0;
    case LIST: return x.list.count > 0;
    case DICT: return x.pairs->count > 0;
    case NAMESPACE:
    case MACRO: break;
    }
    return true;
}

static bool have_equal_parts(struct machine *machine, struct value a, struct value b) {
    struct list own = a.kind == LIST ? a.list : *a.pairs,
                other = a.kind == LIST ? b.list : *b.pairs;
    bool is_equal = own.count == other.count;
    descend(machine);
    for (size_t i = 0; is_equal && i < own.count; i++) {
        const struct value *match =
            a.kind == LIST ? &other.at[i] : dict_find(machine, &other, own.at[i++]);
        is_equal = match && are_equal(machine, own.at[i], *match);
    }
    machine->depth--;
    return is_equal;
}

bool are_equal(struct machine *machine, struct value a, struct value b) {
    spend(machine, 1, 0);
    if (is_number(a) && is_number(b))
        return is_whole(a) && is_whole(b) ? a.integer == b.integer : as_real(a) == as_real(b);
    if (a.kind != b.kind)
        return false;
    if (a.kind == STRING)
        return a.string.length == b.string.length && same_string(need_string(machine, a), b.string);
    if (a.kind == LIST || a.kind == DICT)
        return have_equal_parts(machine, a, b);
    return a.kind == NAMESPACE ? a.pairs == b.pairs : a.kind != MACRO || a.macro == b.macro;
}

int compare_values(struct machine *machine, struct value a, struct value b) {
    spend(machine, 1, 0);
    if (is_number(a) && is_number(b))
        return (as_real(a) > as_real(b)) - (as_real(a) < as_real(b));
    if (a.kind == STRING && b.kind == STRING)
        return compare_strings(need_string(machine, a), b.string);
    if (a.kind != LIST || b.kind != LIST)
        refuse_value(machine, "cannot order", a.kind == STRING || is_number(a) ? b : a);
    int order = 0;
    descend(machine);
    for (size_t i = 0; order == 0 && i < a.list.count && i < b.list.count; i++)
        if (!are_equal(machine, a.list.at[i], b.list.at[i]))
            order = compare_values(machine, a.list.at[i], b.list.at[i]);
    machine->depth--;
    return order ? order : (a.list.count > b.list.count) - (a.list.count < b.list.count);
}

bool contains(struct machine *machine, struct value whole, struct value part) {
    if (whole.kind == STRING) {
        struct string sought = need_string(machine, part), text = need_string(machine, whole);
        return sought.length == 0 || string_find(text, 0, sought) < text.length;
    }
    struct list items = items_of(machine, whole);
    for (size_t i = 0; i < items.count; i++)
        if (are_equal(machine, items.at[i], part))
            return true;
    return false;
}

size_t character_length(struct string text, size_t first) {
    size_t end = first + 1;
    while (end < text.length && (is_continuation(text.at[end]) || text.at[end] == GUARD))
        end++;
    return end - first;
}

struct list items_of(struct machine *machine, struct value x) {
    struct list items = {0};
    if (x.kind == LIST)
        items = x.list;
    else if (x.kind != STRING && x.kind != DICT && x.kind != UNDEFINED)
        refuse_value(machine, "cannot go through", x);
    for (size_t i = 0; x.kind == DICT && i < x.pairs->count; i += 2)
        push(machine, &items, x.pairs->at[i]);
    for (size_t at = 0, end; x.kind == STRING && at < x.string.length; at = end) {
        end = at + character_length(x.string, at);
        push(machine, &items, string(substring(x.string, at, end)));
    }
    spend(machine, 1, items.count);
    return items;
}

struct value item_of(struct machine *machine, struct value x, struct value key) {
    if (x.kind == UNDEFINED)
        refuse_value(machine, "looks into", x);
    const struct value *found = NULL;
    if (x.kind == DICT || x.kind == NAMESPACE) {
        found = dict_find(machine, x.pairs, key);
    } else if ((x.kind == LIST || x.kind == STRING) && is_whole(key)) {
        struct list items = items_of(machine, x);
        int64_t index = key.integer < 0 ? key.integer + (int64_t)items.count : key.integer;
        found = index >= 0 && index < (int64_t)items.count ? &items.at[index] : NULL;
    }
    return found ? *found
                 : (struct value){UNDEFINED,
                                  .string = key.kind == STRING ? key.string : string_of("")};
}

/* By insertion, which the limit on steps keeps short. */
void sort_by(struct machine *machine, struct list items, struct value *keys) {
    for (size_t next = 1; next < items.count; next++) {
        struct value item = items.at[next], key = keys[next];
        size_t place = next;
        for (; place > 0 && compare_values(machine, keys[place - 1], key) > 0; place--) {
            items.at[place] = items.at[place - 1];
            keys[place] = keys[place - 1];
        }
        items.at[place] = item;
        keys[place] = key;
    }
}
