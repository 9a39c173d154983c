/* meson builds this at setup, and leaves the plug-in out if the toolkit or its compiler cannot. */
#include <cublasLt.h>
#include <cudaTypedefs.h>

#if CUDART_VERSION < 12010
#error "neap needs CUDA 12.1 or later, whose kernels take more than 4 KiB of arguments"
#endif
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "neap needs compute capability 7.0 or later: see -Dgpu_architectures"
#endif
#if !__has_include(<cub/version.cuh>)
#error "the toolkit has no CUB"
#endif

__global__ void probe() {
}
