/* What the files that call oneDNN share. Hides how the layouts of versions 2 and 3 differ. */
#ifndef NEAP_BACKENDS_CPU_ONEDNN_LIBRARY_H
#define NEAP_BACKENDS_CPU_ONEDNN_LIBRARY_H

#include <dnnl.h>

#ifdef _OPENMP
#include <omp.h>
#endif

/* A layout is a struct in version 2, and a handle in version 3. */
#if DNNL_VERSION_MAJOR >= 3
#define LAYOUT(layout) (layout)
#define layout_create dnnl_memory_desc_create_with_tag
#define layout_destroy(layout) (void)dnnl_memory_desc_destroy(layout)
#else
#define LAYOUT(layout) (&(layout))
#define layout_create dnnl_memory_desc_init_by_tag
#define layout_destroy(layout) (void)(layout)
#endif

#define LAYOUT_OF(description, argument) \
    dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, argument)

/* Makes the call unless an earlier step has left a bad `status` in the struct. */
#define STEP(steps, call) \
    ((steps)->status = (steps)->status == dnnl_success ? (call) : (steps)->status)

/* Sets how many threads oneDNN divides its work among, which is a setting of the calling thread.
 * Returns the value to put back. */
static inline int onednn_use_threads(int threads) {
#ifdef _OPENMP
    int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    return before;
#else
    return threads;
#endif
}

#endif
