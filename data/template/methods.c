/* The methods of strings and dicts, and the global functions. */
#include "data/template/builtins.h"

#include "io/text/utf8.h"

#include <errno.h>
#include <utf8proc.h>

struct value call_builtin(const struct builtin *table, const struct invocation *call,
                          const char *kind) {
    for (; table->name; table++)
        if (string_is(call->name, table->name))
            return table->call(call);
    stop(call->machine, "uses the %s '%.*s', which neap lacks", kind, SHOWN(call->name));
}

struct value number_in(struct machine *machine, struct string text) {
    /* Python reads "07", as in a date, and JSON does not. */
    for (; text.length > 1 && text.at[0] == '0' && text.at[1] != '.'; text.length--)
        text.at++;
    errno = 0;
    json_t *json = json_loadb(text.at, text.length, JSON_DECODE_ANY, NULL);
    if (!json && errno == ENOMEM)
        stop_for_memory(machine);
    struct value number = json_is_number(json) ? value_from_json(NULL, json) : (struct value){0};
    json_decref(json);
    return number;
}

static uint32_t code_of(struct string character) {
    uint32_t code = 0;
    utf8_decode(character.at, character.length, &code);
    return code;
}

/* Python also counts the four separators below the space as white space. */
static bool is_among(struct string character, struct string characters) {
    if (characters.at)
        return string_find(characters, 0, character) < characters.length;
    uint32_t code = code_of(character);
    return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

struct string stripped(struct string text, struct string characters, enum ends ends) {
    size_t first = 0, end = text.length;
    for (size_t length; ends & LEFT_END && first < end; first += length) {
        length = character_length(text, first);
        if (!is_among(substring(text, first, first + length), characters))
            break;
    }
    for (size_t last = end; ends & RIGHT_END && first < end; end = last) {
        do
            last--;
        while (last > first && (is_continuation(text.at[last]) || text.at[last] == GUARD));
        if (!is_among(substring(text, last, end), characters))
            break;
    }
    return substring(text, first, end);
}

static struct value strip(const struct invocation *call) {
    struct value given = argument(call, 0, "chars");
    struct string characters =
        is_given(given) ? need_string(call->machine, given) : (struct string){0};
    spend(call->machine, 0, call->subject.string.length * (1 + characters.length / 16));
    char side = *call->name.at;
    return string(stripped(call->subject.string, characters,
                           side == 'l'   ? LEFT_END
                           : side == 'r' ? RIGHT_END
                                         : BOTH_ENDS));
}

static struct value has_end(const struct invocation *call) {
    struct value given = argument(call, 0, "");
    struct list choices = given.kind == LIST ? given.list : (struct list){&given, 1};
    struct string text = call->subject.string;
    for (size_t i = 0; i < choices.count; i++) {
        struct string end = need_string(call->machine, choices.at[i]);
        spend(call->machine, 1, 0);
        size_t first = *call->name.at == 's' ? 0 : text.length - end.length;
        if (end.length <= text.length && starts_with(substring(text, first, text.length), end))
            return boolean(true);
    }
    return boolean(false);
}

/* After at most `most` cuts, or any number if that is negative. */
static struct list split_at(struct machine *machine, struct string text, struct string separator,
                            int64_t most) {
    struct list parts = {0};
    if (separator.length == 0)
        stop(machine, "splits at an empty string");
    for (size_t first = 0, end; first <= text.length; first = end + separator.length) {
        end = (int64_t)parts.count == most ? text.length : string_find(text, first, separator);
        push(machine, &parts, string(substring(text, first, end)));
    }
    return parts;
}

static struct list split_at_spaces(struct machine *machine, struct string text, int64_t most) {
    const struct string spaces = {0};
    struct list words = {0};
    while ((text = stripped(text, spaces, LEFT_END)).length > 0) {
        size_t end = (int64_t)words.count == most ? text.length : 0;
        while (end < text.length && !is_among(substring(text, end, text.length), spaces))
            end += character_length(text, end);
        push(machine, &words, string(substring(text, 0, end)));
        text = substring(text, end, text.length);
    }
    return words;
}

static int64_t limit_in(const struct invocation *call, size_t position, const char *keyword) {
    struct value limit = argument(call, position, keyword);
    return is_given(limit) ? need_integer(call->machine, limit) : -1;
}

static struct value split(const struct invocation *call) {
    struct value separator = argument(call, 0, "sep");
    int64_t most = limit_in(call, 1, "maxsplit");
    if (!is_given(separator))
        return list(split_at_spaces(call->machine, call->subject.string, most));
    return list(
        split_at(call->machine, call->subject.string, need_string(call->machine, separator), most));
}

static struct value join_strings(struct machine *machine, struct list parts, struct string glue) {
    struct text text = {0};
    for (size_t i = 0; i < parts.count; i++) {
        spend(machine, 1, 0);
        put(machine, &text, i > 0 ? glue : string_of(""));
        put(machine, &text, need_string(machine, parts.at[i]));
    }
    return string(text_so_far(&text));
}

static struct value join(const struct invocation *call) {
    return join_strings(call->machine, items_of(call->machine, argument(call, 0, "")),
                        call->subject.string);
}

static struct value replace(const struct invocation *call) {
    struct machine *machine = call->machine;
    struct list parts =
        split_at(machine, call->subject.string, need_string(machine, argument(call, 0, "old")),
                 limit_in(call, 2, "count"));
    return join_strings(machine, parts, need_string(machine, argument(call, 1, "new")));
}

/* Character by character, so the few that Python turns into two stay one. */
static struct value change_case(const struct invocation *call) {
    struct string given = call->subject.string;
    struct text text = {0};
    bool follows_letter = false;
    spend(call->machine, given.length, 0);
    for (size_t at = 0, length; at < given.length; at += length) {
        length = character_length(given, at);
        int32_t code = (int32_t)code_of(substring(given, at, at + length));
        char kind = *call->name.at, piece[UTF8_MAX_BYTES + 1];
        bool raises = kind == 'u' || (kind == 'c' && at == 0) || (kind == 't' && !follows_letter);
        char *end = utf8_put(piece, (uint32_t)(raises ? utf8proc_toupper : utf8proc_tolower)(code));
        if (given.at[at + length - 1] == GUARD)
            *end++ = GUARD;
        put(call->machine, &text, (struct string){piece, (size_t)(end - piece)});
        follows_letter = utf8proc_toupper(code) != utf8proc_tolower(code);
    }
    return string(text_so_far(&text));
}

static struct value get(const struct invocation *call) {
    const struct value *found =
        dict_find(call->machine, call->subject.pairs, argument(call, 0, ""));
    return found                       ? *found
           : call->arguments.count > 1 ? call->arguments.at[1]
                                       : (struct value){.kind = NOTHING};
}

static struct value view_of_dict(const struct invocation *call) {
    struct list items = dict_items(call->machine, call->subject);
    for (size_t i = 0; *call->name.at != 'i' && i < items.count; i++)
        items.at[i] = items.at[i].list.at[*call->name.at == 'v'];
    return list(items);
}

struct value call_method(const struct invocation *call) {
    static const struct builtin of_strings[] = {{"strip", strip},
                                                {"lstrip", strip},
                                                {"rstrip", strip},
                                                {"startswith", has_end},
                                                {"endswith", has_end},
                                                {"split", split},
                                                {"join", join},
                                                {"replace", replace},
                                                {"upper", change_case},
                                                {"lower", change_case},
                                                {"capitalize", change_case},
                                                {"title", change_case},
                                                {0}};
    static const struct builtin of_dicts[] = {{"get", get},
                                              {"items", view_of_dict},
                                              {"keys", view_of_dict},
                                              {"values", view_of_dict},
                                              {0}};
    if (call->subject.kind == DICT)
        return call_builtin(of_dicts, call, "method");
    if (call->subject.kind != STRING) {
        char action[128];
        (void)snprintf(action, sizeof action, "calls the method '%.*s' of", SHOWN(call->name));
        refuse_value(call->machine, action, call->subject);
    }
    need_string(call->machine, call->subject);
    return call_builtin(of_strings, call, "method");
}

static struct value range(const struct invocation *call) {
    struct machine *machine = call->machine;
    bool has_start = call->arguments.count > 1;
    int64_t at = has_start ? need_integer(machine, call->arguments.at[0]) : 0;
    int64_t end = need_integer(machine, argument(call, has_start, ""));
    int64_t step = call->arguments.count > 2 ? need_integer(machine, call->arguments.at[2]) : 1;
    struct list numbers = {0};
    for (; step < 0 ? at > end : at < end; at += step)
        push(machine, &numbers, integer(at));
    return list(numbers);
}

static struct value make_dict(const struct invocation *call) {
    struct value dict = new_dict(call->machine, *call->name.at == 'd' ? DICT : NAMESPACE);
    struct list items = {0};
    if (call->arguments.count > 0)
        items = dict_items(call->machine, call->arguments.at[0]);
    for (size_t i = 0; i < items.count; i++)
        dict_set(call->machine, dict, items.at[i].list.at[0], items.at[i].list.at[1]);
    for (size_t i = 0; i < call->keywords.count; i += 2)
        dict_set(call->machine, dict, call->keywords.at[i], call->keywords.at[i + 1]);
    return dict;
}

static struct value raise_exception(const struct invocation *call) {
    struct string message = printed(call->machine, argument(call, 0, "message"));
    stop(call->machine, "refuses it: %.*s", (int)(message.length < 400 ? message.length : 400),
         message.at);
}

static struct value strftime_now(const struct invocation *call) {
    enum { LONGEST_TIME = 256 };
    struct string given = need_string(call->machine, argument(call, 0, "format"));
    char *format = memcpy(take(call->machine, given.length + 1, 1), given.at, given.length);
    char *text = take(call->machine, LONGEST_TIME, 1);
    struct tm now = {0};
    localtime_r(&call->machine->now, &now);
    return string((struct string){text, strftime(text, LONGEST_TIME, format, &now)});
}

static const struct builtin functions[] = {{"range", range},
                                           {"dict", make_dict},
                                           {"namespace", make_dict},
                                           {"raise_exception", raise_exception},
                                           {"strftime_now", strftime_now},
                                           {0}};

bool is_function(struct string name) {
    const struct builtin *row = functions;
    while (row->name && !string_is(name, row->name))
        row++;
    return row->name != NULL;
}

struct value call_function(const struct invocation *call) {
    return call_builtin(functions, call, "function");
}
