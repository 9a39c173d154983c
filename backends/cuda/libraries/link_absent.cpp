/* Stands in for the adapter on a host without NCCL's header. Gradients then go through the host. */
#include "backends/cuda/libraries/link.h"

#include <cstdio>

namespace neap_cuda {
namespace {

device_link *open_nothing(device *base, uint64_t *identity, char why[DEVICE_TEXT_BYTES]) {
    (void)snprintf(why, DEVICE_TEXT_BYTES, "this build has no NCCL");
    return nullptr;
}

} // namespace

const interconnect gpu_interconnect = {"",      open_nothing, nullptr, nullptr,
                                       nullptr, nullptr,      nullptr};

} // namespace neap_cuda
