/* What the layer that crops needs besides its op. */
#ifndef NEAP_AUTODIFF_OPS_VISION_AUGMENT_H
#define NEAP_AUTODIFF_OPS_VISION_AUGMENT_H

#include "autodiff/ops/vision/window.h"

struct complaint check_crop(neap_shape size, int64_t padding);

/* neap_apply_random_crop, or without a key the crop of the centre. */
neap_tensor crop_examples(neap_tensor x, neap_shape size, int64_t padding, const neap_key *key);

#endif
