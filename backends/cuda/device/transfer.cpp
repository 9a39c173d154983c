/* Moves bytes between the host and the GPU without waiting for it. Transfers take pinned memory
 * from a staging area, which every synchronisation empties. The area grows to what a step uses, so
 * only a first step, or one that moves more than MOST_STAGING, has to wait for room. */
#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

/* A download on its way. It lies in the staging area, just before its bytes or, if they are a
 * graph's, alone. */
struct alignas(64) delivery {
    delivery *next;
    void *host;
    const void *pinned;
    size_t bytes;
};

namespace {

constexpr size_t LEAST_STAGING = size_t(1) << 20, MOST_STAGING = size_t(256) << 20;
constexpr size_t PIECE = size_t(8) << 20; /* the GPU copies one while the host stages the next */

/* Waits for the stream, hands over the downloads, and empties the area. */
bool drain(gpu *gpu) {
    staging_area &area = gpu->staging;
    bool arrived = CALL(gpu, cudaStreamSynchronize, gpu->stream);
    for (const delivery *each = area.first_delivery; arrived && each; each = each->next)
        memcpy(each->host, each->pinned, each->bytes);
    area.first_delivery = area.last_delivery = nullptr;
    area.used = 0;
    return arrived;
}

/* For an empty area. */
bool grow(gpu *gpu, size_t at_least) {
    staging_area &area = gpu->staging;
    size_t capacity = LEAST_STAGING;
    while (capacity < larger(at_least, smaller(area.demand, MOST_STAGING)))
        capacity *= 2;
    if (capacity <= area.capacity)
        return true;
    transfers_close(gpu);
    void *memory = nullptr;
    if (!CALL(gpu, cudaHostAlloc, &memory, capacity, cudaHostAllocDefault))
        return false;
    area.memory = static_cast<char *>(memory);
    area.capacity = capacity;
    return true;
}

void *stage(gpu *gpu, size_t bytes) {
    staging_area &area = gpu->staging;
    bytes = round_up(bytes, alignof(delivery));
    area.demand += bytes;
    if (bytes > area.capacity - area.used && !((area.used == 0 || drain(gpu)) && grow(gpu, bytes)))
        return nullptr;
    area.used += bytes;
    return area.memory + area.used - bytes;
}

void expect(gpu *gpu, delivery *place, const delivery &piece) {
    staging_area &area = gpu->staging;
    *place = piece;
    (area.last_delivery ? area.last_delivery->next : area.first_delivery) = place;
    area.last_delivery = place;
}

bool copy_to_pinned(gpu *gpu, void *pinned, const void *from, size_t bytes) {
    return pinned &&
           CALL(gpu, cudaMemcpyAsync, pinned, from, bytes, cudaMemcpyDeviceToHost, gpu->stream);
}

bool download_piece(gpu *gpu, void *host, const void *from, size_t bytes) {
    if (gpu->building)
        return copy_to_pinned(gpu, graph_pin(gpu, host, bytes), from, bytes);
    auto *place = static_cast<delivery *>(stage(gpu, sizeof(delivery) + bytes));
    if (!place || !copy_to_pinned(gpu, place + 1, from, bytes))
        return false;
    expect(gpu, place, {nullptr, host, place + 1, bytes});
    return true;
}

} // namespace

void *begin_upload(gpu *gpu, size_t bytes) {
    return gpu->building ? graph_pin(gpu, nullptr, bytes) : stage(gpu, bytes);
}

void end_upload(gpu *gpu, void *to, const void *staged, size_t bytes) {
    CALL(gpu, cudaMemcpyAsync, to, staged, bytes, cudaMemcpyHostToDevice, gpu->stream);
}

void upload(gpu *gpu, void *to, const void *host, size_t bytes) {
    for (size_t done = 0; done < bytes; done += PIECE) {
        size_t size = smaller(bytes - done, PIECE);
        void *staged = begin_upload(gpu, size);
        if (!staged)
            return;
        memcpy(staged, static_cast<const char *>(host) + done, size);
        end_upload(gpu, static_cast<char *>(to) + done, staged, size);
    }
}

void download(gpu *gpu, void *host, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes; done += PIECE)
        if (!download_piece(gpu, static_cast<char *>(host) + done,
                            static_cast<const char *>(from) + done, smaller(bytes - done, PIECE)))
            return;
}

void deliver(gpu *gpu, void *host, const void *pinned, size_t bytes) {
    if (auto *place = static_cast<delivery *>(stage(gpu, sizeof(delivery))))
        expect(gpu, place, {nullptr, host, pinned, bytes});
}

void copy_on_device(gpu *gpu, void *to, const void *from, size_t bytes) {
    if (to != from && !has_failed(gpu))
        CALL(gpu, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice, gpu->stream);
}

void synchronize(gpu *gpu) {
    if (drain(gpu))
        grow(gpu, 0);
    gpu->staging.demand = 0;
}

void transfers_close(gpu *gpu) {
    staging_area &area = gpu->staging;
    if (area.memory)
        CALL(gpu, cudaFreeHost, area.memory);
    area.memory = nullptr;
    area.capacity = 0;
}

} // namespace neap_cuda
