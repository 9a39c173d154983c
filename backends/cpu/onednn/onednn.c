/* oneDNN's version. */
#include "backends/cpu/onednn/onednn.h"

#include <stdio.h>

#if HAVE_ONEDNN

#include <dnnl.h>

void onednn_describe(char *text, size_t bytes) {
    const dnnl_version_t *version = dnnl_version();
    (void)snprintf(text, bytes, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}

#else

void onednn_describe(char *text, size_t bytes) {
    (void)snprintf(text, bytes, "built without oneDNN");
}

#endif
