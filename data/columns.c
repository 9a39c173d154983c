/* Chooses a table's columns, and tells ids, codes and headers from sentences. */
#include "data/columns.h"

#include "io/access.h"
#include "runtime/context.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"

/* The words that headers are made of, each between spaces. */
static const char header_words[] =
    " source target src tgt trg input output question answer prompt response completion text "
    "sentence sentences phrase phrases word words translation original reference language lang "
    "column en fr de es eng fra fre deu ger spa ita por rus "
    "english french german spanish italian portuguese dutch russian polish czech swedish danish "
    "norwegian finnish greek turkish ukrainian romanian hungarian arabic hebrew persian hindi "
    "chinese mandarin japanese korean vietnamese thai indonesian "
    "anglais français francais allemand espagnol italien cible traduction "
    "englisch deutsch französisch spanisch inglés español francés italiano inglese português ";

/* Of a cell without the quotes that a spreadsheet may have put around it. */
static bool is_named(const char *cell, const char *name, size_t length) {
    bool is_quoted = cell[0] == '"';
    return strncasecmp(cell + is_quoted, name, length) == 0 &&
           strcmp(cell + is_quoted + length, is_quoted ? "\"" : "") == 0;
}

static bool choose_one(struct columns *columns, int side, const char *word, size_t length,
                       const struct row *first) {
    if (strspn(word, DIGITS) == length) {
        long number = strtol(word, NULL, 10);
        columns->at[side] = (int)(number < MOST_COLUMNS ? number : MOST_COLUMNS) - 1;
        return (number >= 1 && number <= MOST_COLUMNS) ||
               FAIL_ARGUMENT(columns, ".columns counts from 1 to %d, got %.*s", MOST_COLUMNS,
                             (int)length, word);
    }
    columns->has_header = true;
    for (int i = 0; i < first->count && i < MOST_COLUMNS; i++) {
        columns->at[side] = i;
        if (is_named(first->cells[i], word, length))
            return true;
    }
    return FAIL_FILE(columns, "line %" PRId64 " has no cell '%.*s', which .columns names",
                     first->line, (int)length, word);
}

bool columns_choose(struct columns *columns, const char *option, const struct row *first) {
    columns->at[TARGET] = 1;
    columns->is_chosen = option != NULL;
    if (!option)
        return true;
    const char *comma = strchr(option, ',');
    if (!comma || comma == option || !comma[1] || strchr(comma + 1, ','))
        return FAIL_ARGUMENT(
            columns, ".columns wants two numbers or names, as in 2,4 or en,fr, got '%s'", option);
    return choose_one(columns, SOURCE, option, (size_t)(comma - option), first) &&
           choose_one(columns, TARGET, comma + 1, strlen(comma + 1), first);
}

static bool is_id(const char *cell) {
    return strpbrk(cell, DIGITS) && !strchr(cell, ' ');
}

/* Of a language, such as en, fra or pt-BR. */
static bool is_code(const char *cell) {
    cell += cell[0] == '"';
    size_t letters = strspn(cell, LOWER_CASE);
    return (letters == 2 || letters == 3) && strchr("\"-_", cell[letters]) && !strchr(cell, ' ');
}

void columns_survey(struct columns *columns, const struct row *row) {
    if (columns->rows++ < 2) { /* the first may be a header, and counts only if it is alone */
        columns->ids = columns->codes = UINT64_MAX;
        columns->width = MOST_COLUMNS;
    }
    columns->width = row->count < columns->width ? row->count : columns->width;
    for (int i = 0; i < columns->width; i++) {
        uint64_t bit = UINT64_C(1) << i;
        if ((columns->ids & bit) && !is_id(row->cells[i]))
            columns->ids &= ~bit;
        if ((columns->codes & bit) && !is_code(row->cells[i]))
            columns->codes &= ~bit;
    }
}

bool columns_check(const struct columns *columns) {
    uint64_t no_text = columns->ids | columns->codes;
    if (columns->is_chosen || columns->width <= SIDES || !(no_text & 3))
        return true;
    int bad = no_text & 1 ? 0 : 1, likely[SIDES] = {0, 1}, found = 0;
    for (int i = 0; i < columns->width && found < SIDES; i++)
        if (!(no_text >> i & 1))
            likely[found++] = i;
    return FAIL_FILE(columns,
                     "has %d columns, and column %d holds %s, not sentences: choose the source and "
                     "the target with .columns, as in %d,%d",
                     columns->width, bad + 1, columns->ids >> bad & 1 ? "numbers or ids" : "codes",
                     found == SIDES ? likely[SOURCE] + 1 : 1,
                     found == SIDES ? likely[TARGET] + 1 : 2);
}

static bool is_header_word(const char *word, size_t length) {
    for (const char *known = header_words; known[1]; known = strchr(known + 1, ' '))
        if (strncasecmp(known + 1, word, length) == 0 && known[length + 1] == ' ')
            return true;
    return false;
}

static bool names_a_column(const char *cell) {
    static const char gaps[] = " _-/():" DIGITS;
    int words = 0;
    for (size_t length; *(cell += strspn(cell, gaps)); cell += length, words++) {
        length = strcspn(cell, gaps);
        if (!is_header_word(cell, length))
            return false;
    }
    return words > 0;
}

/* A code such as "de" is also a word, so it counts only beside another name. */
static bool heads_a_column(const char *cell, const char *other) {
    return names_a_column(cell) && (!is_code(cell) || is_code(other) || names_a_column(other));
}

static bool ends_like_a_sentence(const char *cell) {
    return *cell && strchr(".!?", cell[strlen(cell) - 1]);
}

bool check_first_pair(const struct columns *columns, int64_t line, const char *source,
                      const char *target) {
    bool is_title = is_blank_cell(source) || is_blank_cell(target);
    bool is_header = (heads_a_column(source, target) || heads_a_column(target, source)) &&
                     !ends_like_a_sentence(source) && !ends_like_a_sentence(target);
    return (!is_title && !is_header) ||
           FAIL_FILE(columns,
                     "line %" PRId64
                     ", with '%.60s' and '%.60s', looks like a %s: pass over it with "
                     ".skip_lines %" PRId64 ", or keep it as a pair with .no_header",
                     line, source, target, is_title ? "title" : "header", line);
}
