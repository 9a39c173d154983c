/* The `cpu` device: picks an instruction set and a number of threads. */
#include "backends/cpu/device/parallel.h"
#include "backends/cpu/onednn/bf16.h"
#include "backends/cpu/onednn/onednn.h"
#include "backends/cpu/simd/table.h"
#include "backends/host/host.h"

struct instruction_set {
    const char *variant, *title;
    bool present;
    struct kernels (*kernels)(void);
};

enum { INSTRUCTION_SETS = 3 };

#ifdef __x86_64__
#define CPU_HAS(feature) (__builtin_cpu_supports(feature) != 0)
#define ON_X86(kernels) (kernels)
#else
#define CPU_HAS(feature) false
#define ON_X86(kernels) NULL
#endif

/* The set that `variant` names, or the best one present for NULL. */
static bool choose(const char *variant, struct instruction_set *chosen,
                   char why[DEVICE_TEXT_BYTES]) {
    bool avx2 = CPU_HAS("avx2") && CPU_HAS("fma");
    bool avx512 = avx2 && CPU_HAS("avx512f") && CPU_HAS("avx512dq") && CPU_HAS("avx512bw") &&
                  CPU_HAS("avx512vl");
    const struct instruction_set best_first[INSTRUCTION_SETS] = {
        {"avx512", "AVX-512", avx512, ON_X86(avx512_kernels)},
        {"avx2", "AVX2 with FMA", avx2, ON_X86(avx2_kernels)},
        {"baseline", "baseline instructions", true, baseline_kernels},
    };
    for (int i = 0; i < INSTRUCTION_SETS; i++) {
        *chosen = best_first[i];
        if (variant ? strcmp(variant, chosen->variant) != 0 : !chosen->present)
            continue;
        if (!chosen->present)
            (void)snprintf(why, DEVICE_TEXT_BYTES, "this CPU lacks %s", chosen->title);
        return chosen->present;
    }
    (void)snprintf(why, DEVICE_TEXT_BYTES,
                   "unknown instruction set \"%.64s\": cpu takes baseline, avx2 or avx512",
                   variant);
    return false;
}

static struct device *cpu_open(const struct device_request *request, char why[DEVICE_TEXT_BYTES]) {
    struct instruction_set set;
    if (!choose(request->variant, &set, why))
        return NULL;
    struct device *device = host_open(&cpu_backend, why);
    if (!device)
        return NULL;
    device->kernels = set.kernels();
    if (onednn_is_fast_in_bf16(strcmp(set.variant, "avx512") == 0))
        device->fast_precisions = NEAP_BIT(NEAP_PRECISION_BF16);
    device->threads = threads_to_use(request->threads);
    (void)snprintf(device->name, sizeof device->name, "cpu%s%s", request->variant ? ":" : "",
                   request->variant ? set.variant : "");
    char library[DEVICE_NAME_BYTES];
    onednn_describe(library, sizeof library);
    (void)snprintf(device->description, sizeof device->description, "%s, %s", set.title, library);
    return device;
}

const struct backend cpu_backend = {.open = cpu_open, HOST_BACKEND_CALLS};
