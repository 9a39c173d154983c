/* Finds and loads the CUDA back end, which is a plug-in so that CPU runs load no CUDA library. */
#ifndef NEAP_TENSOR_PLUGIN_H
#define NEAP_TENSOR_PLUGIN_H

#include "tensor/backend.h"

/* NULL on failure, with the cause in `why`. Otherwise *plugin must outlive the back end's devices.
 */
const struct backend *plugin_load(void **plugin, char why[DEVICE_TEXT_BYTES]);
void plugin_unload(void *plugin);

#endif
