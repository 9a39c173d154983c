/* Settles a translator's sizes. */
#include "seq2seq/sizes.h"

#include "output/output.h"
#include "training/sizes.h"

int seq2seq_settle_sizes(neap_ctx *ctx, const char *path, struct settings *settings,
                         neap_seq2seq_options *options) {
    *options = (neap_seq2seq_options){.size = sizeof *options,
                                      .depth = settings->depth,
                                      .hidden = settings->hidden,
                                      .dropout = settings->dropout,
                                      .gru = settings->cell == CELL_GRU};
    if (!path)
        return 0;
    if (neap_read_seq2seq_options(ctx, path, options) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    int cell = options->gru ? CELL_GRU : CELL_LSTM;
    if (is_given(settings, &settings->cell) && settings->cell != cell)
        return failure("%s: holds %s, but --cell says otherwise; leave that option out", path,
                       options->gru ? "a GRU" : "an LSTM");
    settings->cell = cell;
    if (adopt_size(settings, &settings->hidden, options->hidden, path, "hidden",
                   "the shape of encoder.weight_hh_l0") ||
        adopt_size(settings, &settings->depth, options->depth, path, "depth",
                   "its encoder.weight_hh_l*"))
        return STATUS_FAILURE;
    return 0;
}
