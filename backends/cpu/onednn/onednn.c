/* oneDNN's version, and its product in f32. */
#include "backends/cpu/onednn/onednn.h"

#if HAVE_ONEDNN

#include "backends/cpu/onednn/library.h"

#include <dnnl_debug.h>

void onednn_describe(char *text, size_t bytes) {
    const dnnl_version_t *version = dnnl_version();
    (void)snprintf(text, bytes, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}

const char *onednn_multiply(const struct piece *piece) {
    float *out = piece->out;
    for (int64_t i = 0; piece->bias && i < piece->m; i++)
        memcpy(out + i * piece->out_stride, piece->bias, (size_t)piece->n * sizeof *out);
    int callers_threads = onednn_use_threads(1);
    dnnl_status_t status = dnnl_sgemm(
        piece->a.transposed ? 'T' : 'N', piece->b.transposed ? 'T' : 'N', piece->m, piece->n,
        piece->k, 1, piece->a.data, piece->a.leading, piece->b.data, piece->b.leading,
        piece->accumulate || piece->bias ? 1 : 0, out, piece->out_stride);
    onednn_use_threads(callers_threads);
    return status == dnnl_success ? NULL : dnnl_status2str(status);
}

#else

void onednn_describe(char *text, size_t bytes) {
    (void)snprintf(text, bytes, "built without oneDNN");
}

const char *onednn_multiply(const struct piece *piece) {
    return "it was left out of this build";
}

#endif
