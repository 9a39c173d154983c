/* Reads a translator's sizes and symbols from a file of its weights. */
#include "models/seq2seq/seq2seq.h"

#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 48 };

static bool read_cell(const struct saved_model *saved, neap_seq2seq_options *sizes) {
    neap_shape recurrent = NEAP_SCALAR;
    if (!saved_matrix_shape(saved, "encoder.weight_hh_l0", &recurrent))
        return false;
    int64_t rows = recurrent.dims[0], hidden = recurrent.dims[1];
    if (hidden < 1 || hidden > NEAP_MAX_WIDTH ||
        (rows != LSTM_GATES * hidden && rows != GRU_GATES * hidden))
        return FAIL_FILE(saved,
                         "encoder.weight_hh_l0 is [%" PRId64 ", %" PRId64
                         "], which fits neither an LSTM nor a GRU",
                         rows, hidden);
    sizes->hidden = hidden;
    sizes->gru = rows == GRU_GATES * hidden;
    return true;
}

static int64_t count_layers(const neap_file *file) {
    char name[NAME_BYTES];
    int64_t count = 0;
    do
        (void)snprintf(name, sizeof name, "encoder.weight_hh_l%" PRId64, ++count);
    while (count < NEAP_MAX_DEPTH && neap_file_find(file, name, NULL));
    return count;
}

/* `side` is "source" or "target", and `needed` has the characters that give a sentence its form. */
static bool read_language(const struct saved_model *saved, const char *side, const char *weight,
                          const char *needed, neap_language *language) {
    neap_shape shape = NEAP_SCALAR;
    if (!saved_matrix_shape(saved, weight, &shape))
        return false;
    *language = (neap_language){.symbol_count = shape.dims[1]};
    char key[NAME_BYTES];
    (void)snprintf(key, sizeof key, "%s_symbols", side);
    const char *characters = neap_file_metadata(saved->file, key);
    if (!characters)
        return true;
    neap_symbols *symbols = neap_symbols_of(saved->ctx, &characters, 1, .marks = false);
    language->characters = neap_symbol_characters(symbols);
    if (strcmp(language->characters, characters) != 0 || neap_first_unknown(symbols, needed) ||
        neap_symbol_count(symbols) != language->symbol_count)
        return FAIL_FILE(saved,
                         "is damaged: %s needs %" PRId64
                         " %s, in order and with those that pad, start and end a sentence",
                         weight, language->symbol_count, key);
    (void)snprintf(key, sizeof key, "longest_%s", side);
    const char *longest = neap_file_metadata(saved->file, key);
    char *end = NULL;
    language->longest = longest ? strtoll(longest, &end, 10) : -1;
    if (language->longest < 0 || language->longest > NEAP_MAX_SENTENCE || *end != '\0')
        return FAIL_FILE(saved, "is damaged: its %s is not a number from 0 to %d", key,
                         NEAP_MAX_SENTENCE);
    return true;
}

neap_status neap_read_seq2seq_options(neap_ctx *ctx, const char *path,
                                      neap_seq2seq_options *options) {
    neap_seq2seq_options sizes = *NEAP_SEQ2SEQ_OPTIONS();
    struct saved_model saved = {ctx, path, "a seq2seq model", NULL};
    if (saved_open(&saved, "neap_seq2seq_options", &sizes, options) && read_cell(&saved, &sizes) &&
        read_language(&saved, "source", "encoder.weight_ih_l0", SOURCE_FORM, &sizes.source) &&
        read_language(&saved, "target", "decoder.weight_ih_l0", TARGET_FORM, &sizes.target)) {
        sizes.depth = count_layers(saved.file);
        options_export(options, options->size, &sizes);
    }
    return saved_close(&saved);
}
