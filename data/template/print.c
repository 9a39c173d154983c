/* Prints values as Python's str and json.dumps do. Jansson's spacing, escapes and floats differ
 * from those, and a model has learnt Python's. */
#include "data/template/value.h"

#include "io/text/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

struct printer {
    struct machine *machine;
    struct text text;
    struct json_style style;
    bool is_json;
};

static void print(struct printer *printer, const char *text) {
    put_text(printer->machine, &printer->text, text);
}

/* The fewest digits that read back as the value. Returns the power of ten of the first. */
static int shortest_digits(double value, char digits[20]) {
    char text[40];
    for (int places = 0; places < 17; places++) {
        (void)snprintf(text, sizeof text, "%.*e", places, value);
        if (strtod(text, NULL) == value)
            break;
    }
    const char *at = text;
    for (; *at != 'e'; at++) /* whatever the locale's point is */
        if (*at >= '0' && *at <= '9')
            *digits++ = *at;
    *digits = '\0';
    return (int)strtol(at + 1, NULL, 10);
}

static void print_real(struct printer *printer, double value) {
    static const char zeros[] = "0000000000000000";
    if (!isfinite(value))
        stop(printer->machine, "prints a number that is not finite");
    spend(printer->machine, 64, 0);
    char digits[20] = "", text[64];
    int power = shortest_digits(fabs(value), digits), count = (int)strlen(digits);
    if (power < -4 || power >= 16)
        (void)snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "",
                       digits + 1, power);
    else if (power < 0)
        (void)snprintf(text, sizeof text, "0.%.*s%s", -power - 1, zeros, digits);
    else if (power + 1 >= count)
        (void)snprintf(text, sizeof text, "%s%.*s.0", digits, power + 1 - count, zeros);
    else
        (void)snprintf(text, sizeof text, "%.*s.%s", power + 1, digits, digits + power + 1);
    print(printer, signbit(value) ? "-" : "");
    print(printer, text);
}

static bool is_printable(uint32_t code) {
    utf8proc_category_t category = utf8proc_category((int32_t)code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/* Leaves the text empty if the character stands for itself. */
static void escape(const struct printer *printer, uint32_t code, char quote, char text[16]) {
    const char *controls = printer->is_json ? "\n\r\t\b\f" : "\n\r\t";
    const char *control = code > 0 && code < ' ' ? strchr(controls, (int)code) : NULL;
    bool is_plain = printer->is_json ? code >= ' ' && (!printer->style.is_ascii || code < 0x7F)
                                     : is_printable(code);
    text[0] = '\0';
    if (control || code == '\\' || code == (uint32_t)quote)
        (void)snprintf(text, 16, "\\%c", control ? "nrtbf"[control - controls] : (int)code);
    else if (!is_plain && printer->is_json && code > 0xFFFF)
        (void)snprintf(text, 16, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10 & 0x7FF),
                       0xDC00 + (code & 0x3FF));
    else if (!is_plain && !printer->is_json && (code < 0x100 || code > 0xFFFF))
        (void)snprintf(text, 16, code < 0x100 ? "\\x%02x" : "\\U%08x", code);
    else if (!is_plain)
        (void)snprintf(text, 16, "\\u%04x", code);
}

static void print_quoted(struct printer *printer, struct string text) {
    bool is_double = printer->is_json ||
                     (memchr(text.at, '\'', text.length) && !memchr(text.at, '"', text.length));
    const char *quote = is_double ? "\"" : "'";
    print(printer, quote);
    for (size_t at = 0, length; at < text.length; at += length) {
        uint32_t code = 0;
        char escaped[16];
        length = character_length(text, at);
        utf8_decode(text.at + at, length, &code);
        escape(printer, code, *quote, escaped);
        put(printer->machine, &printer->text,
            *escaped ? string_of(escaped) : substring(text, at, at + length));
    }
    print(printer, quote);
}

static void print_value(struct printer *printer, struct value x, int level);

static void start_line(struct printer *printer, int level) {
    if (!printer->style.indent.at)
        return;
    print(printer, "\n");
    for (int i = 0; i < level; i++)
        put(printer->machine, &printer->text, printer->style.indent);
}

static void print_container(struct printer *printer, struct value x, int level) {
    struct machine *machine = printer->machine;
    struct list items = x.kind == LIST ? x.list : dict_items(machine, x);
    if (x.kind == DICT && printer->style.sorts_keys)
        sort_by(machine, items, items_of(machine, x).at);
    print(printer, x.kind == LIST ? "[" : "{");
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0)
            put(machine, &printer->text, printer->style.comma);
        start_line(printer, level + 1);
        if (x.kind == DICT) {
            struct value key = items.at[i].list.at[0];
            print_value(printer, printer->is_json ? string(printed(machine, key)) : key, level);
            put(machine, &printer->text, printer->style.colon);
        }
        print_value(printer, x.kind == LIST ? items.at[i] : items.at[i].list.at[1], level + 1);
    }
    if (items.count > 0)
        start_line(printer, level);
    print(printer, x.kind == LIST ? "]" : "}");
}

static void print_value(struct printer *printer, struct value x, int level) {
    static const char *const truths[2][2] = {{"False", "True"}, {"false", "true"}};
    char digits[24];
    descend(printer->machine);
    switch (x.kind) {
    case NOTHING: print(printer, printer->is_json ? "null" : "None"); break;
    case BOOLEAN: print(printer, truths[printer->is_json][x.integer]); break;
    case INTEGER:
        (void)snprintf(digits, sizeof digits, "%" PRId64, x.integer);
        print(printer, digits);
        break;
    case REAL: print_real(printer, x.real); break;
    case STRING: print_quoted(printer, x.string); break;
    case LIST:
    case DICT: print_container(printer, x, level); break;
    case UNDEFINED:
    case NAMESPACE:
    case MACRO: refuse_value(printer->machine, "cannot print", x);
    }
    printer->machine->depth--;
}

struct string printed(struct machine *machine, struct value x) {
    if (x.kind == STRING || x.kind == UNDEFINED)
        return x.kind == STRING ? x.string : string_of("");
    struct printer printer = {machine,
                              .style = {.comma = string_of(", "), .colon = string_of(": ")}};
    print_value(&printer, x, 0);
    return text_so_far(&printer.text);
}

struct string printed_as_json(struct machine *machine, struct value x, struct json_style style) {
    struct printer printer = {machine, .style = style, .is_json = true};
    print_value(&printer, x, 0);
    return text_so_far(&printer.text);
}
