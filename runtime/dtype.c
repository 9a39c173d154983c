/* The dtypes' names and sizes. */
#include "backends/kernels/row.h"
#include "runtime/context.h"

static const char *const names[] = {
    [NEAP_F32] = "f32",   [NEAP_F64] = "f64",  [NEAP_I32] = "int32",
    [NEAP_I64] = "int64", [NEAP_U8] = "uint8", [NEAP_BOOL] = "bool"};

const char *neap_dtype_name(neap_dtype dtype) {
    return (unsigned)dtype < COUNT_OF(names) ? names[dtype] : "?";
}

size_t neap_dtype_size(neap_dtype dtype) {
    return (unsigned)dtype < COUNT_OF(names) ? element_bytes(dtype) : 0;
}
