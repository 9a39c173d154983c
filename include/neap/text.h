/* Text for translators: files of sentence pairs, tables of symbols, and padded batches. All text is
 * UTF-8, whatever the locale, and lies in the host's memory, outside the budget.
 *
 *     const neap_pairs *pairs = neap_read_pairs(ctx, "fra.txt");
 *     neap_symbols *french = neap_symbols_of(ctx, pairs->targets, pairs->count);
 *     neap_batcher *batcher = neap_examples(ctx, pairs->count, 64);
 *
 * and then, for each batch, neap_batch_text(batcher, french, pairs->targets, .end = NEAP_STOP). */
#ifndef NEAP_TEXT_H
#define NEAP_TEXT_H

#include "batcher.h"
#include "decode.h"

#include <stdio.h>

NEAP_BEGIN_DECLARATIONS

/* Only the library makes these, so fields may be added at the end. */
typedef struct neap_pairs {
    int64_t count;
    const char *const *sources, *const *targets;
    const int64_t *lines;                   /* where each pair stands in the file, from 1 */
    int64_t longest_source, longest_target; /* in characters */
} neap_pairs;

typedef struct neap_pairs_options {
    size_t size;
    int64_t skip_lines; /* at the start, such as a title or a row of the columns' names */
    int64_t max_pairs;  /* reading stops after this many */
    int64_t max_length; /* a sentence of more characters is an error */
    int64_t max_bytes;  /* and so is a longer text, where each line counts 64 bytes more */
    /* The source's and the target's, by number from 1 or by their names in a header: "2,4" or
     * "en,fr". NULL for the first two, which must then not hold ids or codes. */
    const char *columns;
    bool no_header; /* the first row is a pair even if it looks like a header or a title */
} neap_pairs_options;
#define NEAP_PAIRS_OPTIONS(...)                                                   \
    NEAP_OPTIONS_(neap_pairs_options, .max_pairs = INT64_MAX, .max_length = 4096, \
                  .max_bytes = NEAP_GIB(1), __VA_ARGS__)
NEAP_API void neap_pairs_defaults(neap_pairs_options *options, size_t size);

/* neap_read_pairs(ctx, path, options...) reads a source and a target from each row of a file with
 * tabs, or of a CSV file. It is in UTF-8 or has a byte-order mark, and may be gzipped. Other
 * columns and blank rows are ignored. A row without both cells, or with bytes that are not text, is
 * an error that gives its line. So is a first row that looks like a header, and a file without
 * pairs. The context owns the result. It is never NULL: a failure leaves it empty. */
#define neap_read_pairs(...) NEAP_CALL2_(neap_read_pairs_with, NEAP_PAIRS_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_pairs *neap_read_pairs_with(neap_ctx *ctx, const char *path,
                                                const neap_pairs_options *options);

/* Numbers characters from 0, in order of code point, after the marks. */
typedef struct neap_symbols neap_symbols;

/* The marks: symbols that stand for no character. */
enum { NEAP_PAD, NEAP_START, NEAP_STOP, NEAP_UNKNOWN, NEAP_MARK_COUNT };

typedef struct neap_symbols_options {
    size_t size;
    const char *extra; /* characters to include besides those of the texts */
    /* The code point to read in place of a character without a symbol. 0 reads it as NEAP_UNKNOWN,
     * or without marks refuses it. */
    uint32_t substitute;
    bool marks; /* false numbers the characters from 0, and you choose what pads and ends */
} neap_symbols_options;
#define NEAP_SYMBOLS_OPTIONS(...) NEAP_OPTIONS_(neap_symbols_options, .marks = true, __VA_ARGS__)
NEAP_API void neap_symbols_defaults(neap_symbols_options *options, size_t size);

/* neap_symbols_of(ctx, texts, count, options...): a symbol for each character that occurs. The
 * context owns the table. NULL on failure, which every call takes. */
#define neap_symbols_of(...) NEAP_CALL3_(neap_symbols_of_with, NEAP_SYMBOLS_OPTIONS, __VA_ARGS__, )
NEAP_API neap_symbols *neap_symbols_of_with(neap_ctx *ctx, const char *const *texts, int64_t count,
                                            const neap_symbols_options *options);

/* With the marks: the rows of an embedding, or the classes of an output layer. */
NEAP_API int32_t neap_symbol_count(const neap_symbols *symbols);

/* The characters in order, to save as metadata. As .extra they give the same table again. */
NEAP_API const char *neap_symbol_characters(const neap_symbols *symbols);

/* The symbol of a code point, or NEAP_NO_SYMBOL. */
NEAP_API int32_t neap_symbol(const neap_symbols *symbols, uint32_t code_point);

/* The code point of the first character that has no symbol, or 0 if all have one. */
NEAP_API uint32_t neap_first_unknown(const neap_symbols *symbols, const char *text);

/* The characters, or -1 if the text is not UTF-8. */
NEAP_API int64_t neap_text_length(const char *text);

/* Print bytes of unknown origin, such as a sample. What is not UTF-8 becomes U+FFFD. So do, in the
 * first, the characters that would command a terminal. The second adds JSON's quotes and
 * escapes. */
NEAP_API void neap_print_text(FILE *stream, const char *bytes, size_t count);
NEAP_API void neap_print_json_string(FILE *stream, const char *bytes, size_t count);

typedef struct neap_from_text_options {
    size_t size;
    int64_t length;     /* of every row, and a longer one is an error; 0 for that of the longest */
    int32_t start, end; /* symbols to put before and after each text */
    int32_t padding;    /* fills each row on the right */
} neap_from_text_options;
#define NEAP_FROM_TEXT_OPTIONS(...)                                                       \
    NEAP_OPTIONS_(neap_from_text_options, .start = NEAP_NO_SYMBOL, .end = NEAP_NO_SYMBOL, \
                  .padding = NEAP_PAD, __VA_ARGS__)
NEAP_API void neap_from_text_defaults(neap_from_text_options *options, size_t size);

/* neap_from_text(symbols, texts, count, options...) gives int32 [count, length], and
 * neap_batch_text(batcher, symbols, texts, options...) the same for the current batch of them. */
#define neap_from_text(...) NEAP_CALL3_(neap_from_text_with, NEAP_FROM_TEXT_OPTIONS, __VA_ARGS__, )
#define neap_batch_text(...) \
    NEAP_CALL3_(neap_batch_text_with, NEAP_FROM_TEXT_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_from_text_with(const neap_symbols *symbols, const char *const *texts,
                                         int64_t count, const neap_from_text_options *options);
NEAP_API neap_tensor neap_batch_text_with(neap_batcher *batcher, const neap_symbols *symbols,
                                          const char *const *texts,
                                          const neap_from_text_options *options);

/* Spells one row of integers [rows, length], up to its first NEAP_STOP. NEAP_UNKNOWN is U+FFFD, and
 * the other marks are nothing. Valid until the next call with this table. "" on failure. */
NEAP_API const char *neap_to_text(neap_symbols *symbols, neap_tensor tokens, int64_t row);

NEAP_END_DECLARATIONS
#endif
