/* Storage formats: f32 weights that are kept in fewer bytes. Arithmetic stays f32, and gives the
 * bits that it would give for the same values in plain floats.
 *
 * Linear layers, embeddings, neap_matmul's right side and neap_linear_cross_entropy read a weight
 * as it is stored, also through neap_transpose and neap_slice. Any other op reads a widened copy.
 * Only a frozen weight can have a format: unfreezing widens it for good, as does neap_merge_lora.
 */
#ifndef NEAP_FORMATS_H
#define NEAP_FORMATS_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

/* The quantized ones are GGUF's. Their blocks lie along the last axis, which must be a multiple of
 * 32 long, or of 256 for the last three. */
typedef enum neap_format {
    NEAP_FORMAT_PLAIN,
    NEAP_FORMAT_F16,
    NEAP_FORMAT_BF16,
    NEAP_FORMAT_Q8_0,
    NEAP_FORMAT_Q4_0,
    NEAP_FORMAT_Q4_1,
    NEAP_FORMAT_Q5_0,
    NEAP_FORMAT_Q5_1,
    NEAP_FORMAT_Q4_K,
    NEAP_FORMAT_Q5_K,
    NEAP_FORMAT_Q6_K
} neap_format;

/* "f32", "bf16", "q4_k" and so on, and "?" for what is not a format. */
NEAP_API const char *neap_format_name(neap_format format);

NEAP_API neap_format neap_format_of(neap_tensor x);

/* Rounds an f32 tensor to the format, and freezes it if it is a variable. Its views keep the old
 * values. A value that the format cannot hold is an error, and nothing changes. */
NEAP_API neap_status neap_set_format(neap_tensor x, neap_format format);

/* `name` is as neap_visit gives it, and valid during the call. */
typedef neap_format neap_format_chooser(const char *name, neap_shape shape, void *user);

/* Asks `choose` about each f32 parameter that is made at or below the layer from now on. One that
 * gets a format starts frozen and zero, for neap_load to fill, and never takes the room of its
 * floats. A context has one chooser at a time, and NULL ends it. */
NEAP_API void neap_choose_formats(neap_layer *layer, neap_format_chooser *choose, void *user);

NEAP_END_DECLARATIONS
#endif
