/* The one file that knows oneDNN. */
#include "tensor/cpu/onednn.h"

#if HAVE_ONEDNN

#include <dnnl.h>
#include <dnnl_debug.h>

#ifdef _OPENMP
#include <omp.h>
#endif

void onednn_describe(char *text, size_t bytes) {
    const dnnl_version_t *version = dnnl_version();
    (void)snprintf(text, bytes, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
}

const char *onednn_multiply(const struct piece *piece) {
    float *out = piece->out;
    for (int64_t i = 0; piece->bias && i < piece->m; i++)
        memcpy(out + i * piece->out_stride, piece->bias, (size_t)piece->n * sizeof *out);
#ifdef _OPENMP
    /* oneDNN divides the work by this setting, which belongs to the calling thread. */
    int callers_threads = omp_get_max_threads();
    omp_set_num_threads(1);
#endif
    dnnl_status_t status = dnnl_sgemm(
        piece->a.transposed ? 'T' : 'N', piece->b.transposed ? 'T' : 'N', piece->m, piece->n,
        piece->k, 1, piece->a.data, piece->a.leading, piece->b.data, piece->b.leading,
        piece->accumulate || piece->bias ? 1 : 0, out, piece->out_stride);
#ifdef _OPENMP
    omp_set_num_threads(callers_threads);
#endif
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
