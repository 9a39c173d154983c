/* The runtime's calls about the driver and the GPUs. */
#include "tests/emulator/machine/machine.h"

#include <cstdio>
#include <cstdlib>

namespace emulator {
namespace {

thread_local int current;

int number_setting(const char *variable, int otherwise) {
    return *setting(variable) ? int(strtol(setting(variable), nullptr, 10)) : otherwise;
}

} // namespace

int current_gpu() {
    return current;
}

int gpu_count() {
    return number_setting("NEAP_EMULATOR_GPUS", 1);
}

int compute_capability() {
    return number_setting("NEAP_EMULATOR_CAPABILITY", 90);
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    BEGIN_CALL(cudaErrorUnknown);
    *driverVersion = setting_is("NEAP_EMULATOR_DRIVER", "old") ? 11040 : CUDART_VERSION;
    if (setting_is("NEAP_EMULATOR_DRIVER", "12.0")) /* which a runtime of 12 would take */
        *driverVersion = 12000;
    if (setting_is("NEAP_EMULATOR_DRIVER", "none"))
        *driverVersion = 0;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    BEGIN_CALL(cudaErrorUnknown);
    if (setting_is("NEAP_EMULATOR_DRIVER", "none") || setting_is("NEAP_EMULATOR_DRIVER", "old"))
        return cudaErrorInsufficientDriver;
    if (setting_is("NEAP_EMULATOR_DRIVER", "stub"))
        return cudaErrorStubLibrary;
    if (gpu_count() == 0)
        return cudaErrorNoDevice;
    *count = gpu_count();
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(device >= 0 && device < gpu_count(), cudaErrorInvalidDevice, "no GPU %d", device);
    current = device;
    return cudaSuccess;
}

/* So few multiprocessors that kernels' loops over the grid go round on small inputs. */
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(device >= 0 && device < gpu_count(), cudaErrorInvalidDevice, "no GPU %d", device);
    *prop = {};
    (void)snprintf(prop->name, sizeof prop->name, "emulated GPU");
    prop->uuid.bytes[0] = char(device + 1);
    prop->major = compute_capability() / 10;
    prop->minor = compute_capability() % 10;
    prop->totalGlobalMem = MEMORY_BYTES;
    prop->multiProcessorCount = 1;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func) {
    BEGIN_CALL(cudaErrorUnknown);
    *attr = {};
    if (setting_is("NEAP_EMULATOR_CODE", "none"))
        return cudaErrorNoKernelImageForDevice;
    if (setting_is("NEAP_EMULATOR_CODE", "newer_ptx"))
        return cudaErrorUnsupportedPtxVersion;
    if (setting_is("NEAP_EMULATOR_CODE", "no_jit"))
        return cudaErrorJitCompilationDisabled;
    attr->ptxVersion = number_setting("NEAP_EMULATOR_CODE", compute_capability());
    return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             cudaDriverEntryPointQueryResult *driverStatus) {
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult *driverStatus) {
#endif
    BEGIN_CALL(cudaErrorUnknown);
    REQUIRE(flags == cudaEnableDefault && !driverStatus, cudaErrorNotSupported, "not emulated");
    *funcPtr = find_driver_function(symbol);
    return cudaSuccess;
}

cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorUnknown ? "a failure that was asked for" : "a broken contract";
}
