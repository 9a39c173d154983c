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

int load_translator(neap_ctx *ctx, struct settings *settings, neap_seq2seq_options *sizes,
                    neap_seq2seq **model) {
    int status = seq2seq_settle_sizes(ctx, settings->model, settings, sizes);
    if (status != 0)
        return status;
    if (!sizes->source.characters || !sizes->target.characters)
        return failure("%s: does not record its symbols; to add them, run neap train seq2seq "
                       "--init with it, its --data and --pairs, --steps 0 and --save",
                       settings->model);
    *model = neap_build_seq2seq_with(neap_root(ctx), sizes);
    return neap_load(neap_root(ctx), settings->model) ? failure("%s", neap_message(ctx)) : 0;
}
