/* An adapter's scale, alpha / rank, which is saved as metadata beside its tensors. */
#ifndef NEAP_IO_SAFETENSORS_ADAPTERS_H
#define NEAP_IO_SAFETENSORS_ADAPTERS_H

#include "io/safetensors/changes.h"
#include "layers/tree/layer.h"

/* Adds the scales of the adapters whose tensors match `only`, or of all for NULL. */
void adapter_scales_add(struct header *header, neap_layer *top, const char *only);

/* The entry that a weight of that name is loaded from, or NULL. */
typedef const struct entry *source_finder(const char *name, void *user);

/* Has the adapters that are loaded take the file's scales. Fails if one was given another alpha. */
void adapter_scales_read(struct changes *changes, neap_layer *top, source_finder *find, void *user);

#endif
