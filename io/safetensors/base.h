/* A model's base: the frozen weights that still hold what a pretrained model's file gave them. A
 * checkpoint leaves them out, and has their fingerprint and the file's path in their place. */
#ifndef NEAP_IO_SAFETENSORS_BASE_H
#define NEAP_IO_SAFETENSORS_BASE_H

#include "io/safetensors/reader.h"
#include "neap/files.h"

#define BASE_KEY OWN_KEY_PREFIX "base"
#define BASE_FINGERPRINT_KEY OWN_KEY_PREFIX "base_fingerprint"

bool is_base_weight(const struct tensor *weight);

/* Of the names and the stored bytes of the base weights that `file`, unless NULL, lacks. */
struct note_text base_fingerprint(neap_layer *layer, const struct reader *file);

/* Fails if the file has a fingerprint, and the layer another. */
bool check_base(neap_layer *layer, const struct reader *file);

/* neap_load from a file that is open. What it loads may count as the base from then on. */
bool load_from(neap_layer *layer, struct reader *reader, const neap_load_options *options,
               bool is_base);

#endif
