/* The inside of the translator. */
#ifndef NEAP_MODELS_SEQ2SEQ_SEQ2SEQ_H
#define NEAP_MODELS_SEQ2SEQ_SEQ2SEQ_H

#include "models/model.h"

/* The characters that give a sentence its form, which always have a symbol. */
enum { SEQ2SEQ_PADDING = ' ', SEQ2SEQ_START = '\t', SEQ2SEQ_END = '\n' };
#define SOURCE_FORM " "
#define TARGET_FORM " \t\n"

enum { SEQ2SEQ_METADATA_COUNT = 5 };

struct neap_seq2seq {
    neap_layer *module, *encoder, *decoder, *dropout, *head;
    neap_symbols *source, *target;
    int64_t longest_source, longest_target;
    neap_metadata metadata[SEQ2SEQ_METADATA_COUNT]; /* what the weights' shapes do not tell */
    struct model_text translation;
};

/* Tokens [batch, steps] of the source give the decoder's first state. */
neap_recurrent_state seq2seq_encode(const neap_seq2seq *model, neap_tensor source);

/* Tokens [batch, steps] of the target give the logits of each next one, time first: [steps, batch,
 * symbols]. Advances the state. */
neap_tensor seq2seq_logits(const neap_seq2seq *model, neap_tensor target,
                           neap_recurrent_state *state);

#endif
