/* meson builds this at setup, and leaves the plug-in out if the toolkit or its compiler cannot. */
#include <cublasLt.h>
#include <cudaTypedefs.h>

#if CUDART_VERSION < 12000
#error "neap needs CUDA 12 or later"
#endif
#if !__has_include(<cub/version.cuh>)
#error "the toolkit has no CUB"
#endif

__global__ void probe() {
}
