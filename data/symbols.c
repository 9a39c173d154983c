/* Tables of characters, and the way from texts to tensors of their numbers and back. */
#include "neap/text.h"

#include "io/text/utf8.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(symbols, NEAP_SYMBOLS_OPTIONS)
DEFINE_OPTIONS(from_text, NEAP_FROM_TEXT_OPTIONS)

struct neap_symbols {
    struct resource resource;
    neap_ctx *ctx;
    int32_t mark_count, character_count;
    int32_t unknown;       /* what a character without a symbol is read as, or NEAP_NO_SYMBOL */
    uint32_t *code_points; /* in order */
    char *characters;      /* the same in UTF-8 */
    char *spelled;         /* by the last neap_to_text */
};

static void destroy_symbols(struct resource *resource) {
    neap_symbols *symbols = CONTAINER_OF(resource, neap_symbols, resource);
    free(symbols->code_points);
    free(symbols->characters);
    free(symbols->spelled);
    free(symbols);
}

/* False if the text is not UTF-8. */
static bool note_characters(neap_symbols *symbols, const char *text, bool *occurs) {
    for (uint32_t code_point = 0; text && utf8_next(&text, &code_point);) {
        symbols->character_count += !occurs[code_point];
        occurs[code_point] = true;
    }
    return text && !*text;
}

static bool note_texts(neap_symbols *symbols, const char *const *texts, int64_t count,
                       const char *extra, bool *occurs) {
    neap_ctx *ctx = symbols->ctx;
    for (int64_t i = 0; i < count; i++)
        if (!note_characters(symbols, texts[i], occurs))
            return fail(ctx, NEAP_ERROR_ARGUMENT,
                        "symbols_of wants UTF-8, and text %" PRId64 " is not", i);
    return !extra || note_characters(symbols, extra, occurs) ||
           fail(ctx, NEAP_ERROR_ARGUMENT, "symbols_of wants UTF-8, and .extra is not");
}

static bool list_characters(neap_symbols *symbols, const bool *occurs) {
    neap_ctx *ctx = symbols->ctx;
    size_t size = (size_t)symbols->character_count;
    symbols->code_points = host_allocate(ctx, size, sizeof *symbols->code_points);
    symbols->characters = host_allocate(ctx, size + 1, UTF8_MAX_BYTES);
    if (!symbols->code_points || !symbols->characters)
        return false;
    char *end = symbols->characters;
    for (uint32_t code_point = 0, listed = 0; listed < size; code_point++) {
        if (occurs[code_point]) {
            symbols->code_points[listed++] = code_point;
            end = utf8_put(end, code_point);
        }
    }
    return true;
}

static bool choose_unknown(neap_symbols *symbols, uint32_t substitute) {
    symbols->unknown = symbols->mark_count ? NEAP_UNKNOWN : NEAP_NO_SYMBOL;
    if (substitute == 0)
        return true;
    symbols->unknown = neap_symbol(symbols, substitute);
    return symbols->unknown != NEAP_NO_SYMBOL ||
           fail(symbols->ctx, NEAP_ERROR_ARGUMENT,
                "symbols_of has no symbol for its .substitute, U+%04" PRIX32 ": add it to .extra",
                substitute);
}

neap_symbols *neap_symbols_of_with(neap_ctx *ctx, const char *const *texts, int64_t count,
                                   const neap_symbols_options *given) {
    neap_symbols_options options;
    if (!is_healthy(ctx) || !read_symbols_options(ctx, given, &options))
        return NULL;
    if (count < 0 || (count > 0 && !texts)) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "symbols_of wants an array of 0 or more texts");
        return NULL;
    }
    neap_symbols *symbols = host_allocate(ctx, 1, sizeof *symbols);
    if (!symbols)
        return NULL;
    *symbols = (neap_symbols){.ctx = ctx, .mark_count = options.marks ? NEAP_MARK_COUNT : 0};
    bool *occurs = host_allocate(ctx, CODE_POINT_COUNT, sizeof *occurs);
    bool is_whole = occurs && note_texts(symbols, texts, count, options.extra, occurs) &&
                    list_characters(symbols, occurs) && choose_unknown(symbols, options.substitute);
    free(occurs);
    if (!is_whole) {
        destroy_symbols(&symbols->resource);
        return NULL;
    }
    context_own(ctx, &symbols->resource, destroy_symbols);
    return symbols;
}

int32_t neap_symbol_count(const neap_symbols *symbols) {
    return symbols ? symbols->mark_count + symbols->character_count : 0;
}

const char *neap_symbol_characters(const neap_symbols *symbols) {
    return symbols ? symbols->characters : "";
}

static int compare_code_points(const void *first, const void *second) {
    uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
    return (a > b) - (a < b);
}

int32_t neap_symbol(const neap_symbols *symbols, uint32_t code_point) {
    if (!symbols)
        return NEAP_NO_SYMBOL;
    const uint32_t *found =
        bsearch(&code_point, symbols->code_points, (size_t)symbols->character_count,
                sizeof code_point, compare_code_points);
    return found ? symbols->mark_count + (int32_t)(found - symbols->code_points) : NEAP_NO_SYMBOL;
}

uint32_t neap_first_unknown(const neap_symbols *symbols, const char *text) {
    for (uint32_t code_point = 0; text && utf8_next(&text, &code_point);)
        if (neap_symbol(symbols, code_point) == NEAP_NO_SYMBOL)
            return code_point;
    return 0;
}

/* Some texts on their way into the rows of a tensor. */
struct encoding {
    const neap_symbols *symbols;
    neap_from_text_options options;
    const char *const *texts;
    const int64_t *indices; /* of the text in each row, or NULL for all in order */
    int64_t rows;
};

static int64_t index_of(const struct encoding *encoding, int64_t row) {
    return encoding->indices ? encoding->indices[row] : row;
}

static bool check_encoding(const struct encoding *encoding) {
    neap_ctx *ctx = encoding->symbols->ctx;
    const neap_from_text_options *options = &encoding->options;
    int32_t count = neap_symbol_count(encoding->symbols);
    if (encoding->rows < 0 || (encoding->rows > 0 && !encoding->texts) || options->length < 0)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "wants an array of 0 or more texts, and a .length of 0 or more");
    if (options->start < NEAP_NO_SYMBOL || options->start >= count ||
        options->end < NEAP_NO_SYMBOL || options->end >= count)
        return fail_op(ctx, NEAP_ERROR_INDEX,
                       "has %d symbols, but a .start of %d and an .end of %d", count,
                       options->start, options->end);
    return true;
}

/* The length of the rows, or -1. */
static int64_t measure_rows(const struct encoding *encoding) {
    neap_ctx *ctx = encoding->symbols->ctx;
    const neap_from_text_options *options = &encoding->options;
    int ends = (options->start != NEAP_NO_SYMBOL) + (options->end != NEAP_NO_SYMBOL);
    int64_t longest = options->length;
    for (int64_t row = 0; row < encoding->rows && is_healthy(ctx); row++) {
        int64_t index = index_of(encoding, row), length = neap_text_length(encoding->texts[index]);
        if (length < 0)
            fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants UTF-8, and text %" PRId64 " is not", index);
        else if (options->length > 0 && length + ends > options->length)
            fail_op(ctx, NEAP_ERROR_SHAPE,
                    "needs %" PRId64 " symbols for text %" PRId64 ", and .length is %" PRId64,
                    length + ends, index, options->length);
        else if (length + ends > longest)
            longest = length + ends;
    }
    return is_healthy(ctx) ? longest : -1;
}

static bool encode_row(const struct encoding *encoding, int64_t row, int32_t *to, int64_t length) {
    const neap_symbols *symbols = encoding->symbols;
    const neap_from_text_options *options = &encoding->options;
    const char *text = encoding->texts[index_of(encoding, row)];
    const int32_t *end = to + length;
    if (options->start != NEAP_NO_SYMBOL)
        *to++ = options->start;
    for (uint32_t code_point = 0; utf8_next(&text, &code_point);) {
        int32_t symbol = neap_symbol(symbols, code_point);
        if (symbol == NEAP_NO_SYMBOL && symbols->unknown == NEAP_NO_SYMBOL)
            return fail_op(symbols->ctx, NEAP_ERROR_INDEX,
                           "has no symbol for U+%04" PRIX32 " in text %" PRId64, code_point,
                           index_of(encoding, row));
        *to++ = symbol == NEAP_NO_SYMBOL ? symbols->unknown : symbol;
    }
    if (options->end != NEAP_NO_SYMBOL)
        *to++ = options->end;
    while (to < end)
        *to++ = options->padding;
    return true;
}

static neap_tensor encode(struct encoding *encoding, const neap_from_text_options *given) {
    neap_ctx *ctx = encoding->symbols->ctx;
    if (!read_from_text_options(ctx, given, &encoding->options) || !check_encoding(encoding))
        return failed_handle(ctx);
    int64_t length = measure_rows(encoding);
    neap_shape shape = NEAP_SHAPE(encoding->rows, length);
    if (length < 0 || !shape_check(ctx, shape))
        return failed_handle(ctx);
    int32_t *tokens = host_allocate(ctx, (size_t)shape_count(shape), sizeof *tokens);
    for (int64_t row = 0; tokens && row < encoding->rows; row++)
        if (!encode_row(encoding, row, tokens + row * length, length))
            break;
    neap_tensor result = neap_from_array(ctx, NEAP_I32, shape, tokens);
    free(tokens);
    return result;
}

neap_tensor neap_from_text_with(const neap_symbols *symbols, const char *const *texts,
                                int64_t count, const neap_from_text_options *given) {
    if (!symbols)
        return NEAP_NONE;
    struct call call = {.op = "from_text", .ctx = symbols->ctx};
    struct encoding encoding = {.symbols = symbols, .texts = texts, .rows = count};
    return call_end_handle(&call,
                           call_begin(&call) ? encode(&encoding, given) : failed_handle(call.ctx));
}

neap_tensor neap_batch_text_with(neap_batcher *batcher, const neap_symbols *symbols,
                                 const char *const *texts, const neap_from_text_options *given) {
    if (!symbols)
        return NEAP_NONE;
    struct call call = {.op = "batch_text", .ctx = symbols->ctx};
    struct encoding encoding = {.symbols = symbols,
                                .texts = texts,
                                .indices = neap_batch_indices(batcher),
                                .rows = neap_batch_size(batcher)};
    if (!encoding.indices)
        fail(call.ctx, NEAP_ERROR_ARGUMENT,
             "batch_text has no current batch: call neap_next_batch");
    return call_end_handle(&call,
                           call_begin(&call) ? encode(&encoding, given) : failed_handle(call.ctx));
}

static void spell(neap_symbols *symbols, const int64_t *tokens, int64_t length, char *to) {
    for (int64_t i = 0; i < length; i++) {
        int64_t token = tokens[i];
        if (token < 0 || token >= neap_symbol_count(symbols)) {
            fail_op(symbols->ctx, NEAP_ERROR_INDEX, "has %d symbols, and got the token %" PRId64,
                    neap_symbol_count(symbols), token);
            return;
        }
        if (token >= symbols->mark_count)
            to = utf8_put(to, symbols->code_points[token - symbols->mark_count]);
        else if (token == NEAP_UNKNOWN)
            to = utf8_put(to, REPLACEMENT_CHARACTER);
        else if (token == NEAP_STOP)
            return;
    }
}

static void spell_row(neap_symbols *symbols, const struct tensor *tokens, int64_t row) {
    neap_ctx *ctx = symbols->ctx;
    if (!require_indices(tokens, "tokens"))
        return;
    if (tokens->shape.rank != 2 || row < 0 || row >= tokens->shape.dims[0]) {
        fail_op(ctx, NEAP_ERROR_SHAPE, "wants [rows, length] with a row %" PRId64 ", got %s", row,
                SHAPE_TEXT(tokens->shape));
        return;
    }
    int64_t length = tokens->shape.dims[1];
    int64_t *values = host_allocate(ctx, (size_t)length, sizeof *values);
    free(symbols->spelled);
    symbols->spelled = host_allocate(ctx, (size_t)length + 1, UTF8_MAX_BYTES);
    neap_tensor wanted = neap_slice(handle_of(tokens), 0, row, row + 1);
    if (values && symbols->spelled && neap_to_array(wanted, NEAP_I64, values, length) == NEAP_OK)
        spell(symbols, values, length, symbols->spelled);
    free(values);
}

const char *neap_to_text(neap_symbols *symbols, neap_tensor tokens, int64_t row) {
    if (!symbols)
        return "";
    struct call call = {.op = "to_text", .ctx = symbols->ctx};
    const struct tensor *x = call_operand(&call, tokens);
    if (call_begin(&call))
        spell_row(symbols, x, row);
    return call_end_status(&call) == NEAP_OK ? symbols->spelled : "";
}
