/* Describes blocks of a product in bf16 to oneDNN, and keeps the primitives that it compiles. */
#include "backends/cpu/onednn/bf16.h"

#include "backends/cpu/onednn/library.h"
#include "backends/host/host.h"

#include <dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

enum { A, B, OUT, SCRATCHPAD, ARGUMENTS };

struct bf16_primitive {
    struct bf16_primitive *next;
    struct bf16_block block;
    dnnl_engine_t engine;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t matmul;
};

/* Blocks come in few shapes, so none has to make way. */
struct cache {
    struct host_attachment attachment;
    dnnl_engine_t engine;
    struct bf16_primitive *primitives;
};

struct steps {
    dnnl_status_t status;
};

static dnnl_status_t describe(dnnl_primitive_desc_t *description, dnnl_engine_t engine,
                              struct bf16_block block) {
    struct steps steps = {dnnl_success};
    dnnl_memory_desc_t layouts[OUT + 1] = {0};
    dnnl_primitive_attr_t attributes = NULL;
    STEP(&steps,
         layout_create(&layouts[A], 2, (dnnl_dims_t){block.m, block.k}, dnnl_bf16, dnnl_ab));
    STEP(&steps, layout_create(&layouts[B], 2, (dnnl_dims_t){block.k, block.n}, dnnl_bf16,
                               block.in_panels ? dnnl_BA16a64b2a : dnnl_ba));
    STEP(&steps,
         layout_create(&layouts[OUT], 2, (dnnl_dims_t){block.m, block.n}, dnnl_f32, dnnl_ab));
    STEP(&steps, dnnl_primitive_attr_create(&attributes));
    STEP(&steps, dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user));
#if DNNL_VERSION_MAJOR >= 3
    STEP(&steps, dnnl_matmul_primitive_desc_create(description, engine, layouts[A], layouts[B],
                                                   NULL, layouts[OUT], attributes));
#else
    dnnl_matmul_desc_t op;
    STEP(&steps, dnnl_matmul_desc_init(&op, &layouts[A], &layouts[B], NULL, &layouts[OUT]));
    STEP(&steps, dnnl_primitive_desc_create(description, &op, attributes, engine, NULL));
#endif
    for (int i = A; i <= OUT; i++)
        layout_destroy(layouts[i]);
    (void)dnnl_primitive_attr_destroy(attributes);
    return steps.status;
}

/* Without them, oneDNN may emulate the instructions, more slowly than it multiplies f32. */
static bool has_instructions(void) {
#if defined(__x86_64__)
    /* A later set has the bits of those that it extends, and this one heeds DNNL_MAX_CPU_ISA. */
    const unsigned wanted = dnnl_cpu_isa_avx512_core_bf16;
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
#elif defined(HWCAP2_BF16)
    return getauxval(AT_HWCAP2) & HWCAP2_BF16;
#else
    return false;
#endif
}

bool onednn_is_fast_in_bf16(bool in_panels) {
    const struct bf16_block typical = {256, 256, 256, in_panels};
    dnnl_engine_t engine = NULL;
    dnnl_primitive_desc_t description = NULL;
    const char *kernel = NULL;
    bool is_fast = has_instructions() && dnnl_engine_create(&engine, dnnl_cpu, 0) == dnnl_success &&
                   describe(&description, engine, typical) == dnnl_success &&
                   dnnl_primitive_desc_query(description, dnnl_query_impl_info_str, 0, &kernel) ==
                       dnnl_success &&
                   !strstr(kernel, "ref");
    (void)dnnl_primitive_desc_destroy(description);
    (void)dnnl_engine_destroy(engine);
    return is_fast;
}

static void destroy_primitive(struct bf16_primitive *primitive) {
    (void)dnnl_primitive_destroy(primitive->matmul);
    (void)dnnl_primitive_desc_destroy(primitive->description);
    free(primitive);
}

static void destroy_cache(struct host_attachment *attachment) {
    struct cache *cache = (struct cache *)attachment;
    while (cache->primitives) {
        struct bf16_primitive *primitive = cache->primitives;
        cache->primitives = primitive->next;
        destroy_primitive(primitive);
    }
    (void)dnnl_engine_destroy(cache->engine);
    free(cache);
}

static struct cache *open_cache(const struct device *device) {
    struct host_attachment **slot = host_attachment_of(device, ATTACHED_PRODUCTS);
    struct cache *cache = *slot ? (struct cache *)*slot : calloc(1, sizeof *cache);
    if (cache) {
        cache->attachment.destroy = destroy_cache;
        *slot = &cache->attachment;
    }
    return cache;
}

/* Puts a new primitive first in the cache. */
static dnnl_status_t add_primitive(struct cache *cache, struct bf16_block block) {
    struct bf16_primitive *made = cache ? calloc(1, sizeof *made) : NULL;
    if (!made)
        return dnnl_out_of_memory;
    struct steps steps = {cache->engine ? dnnl_success
                                        : dnnl_engine_create(&cache->engine, dnnl_cpu, 0)};
    *made =
        (struct bf16_primitive){.next = cache->primitives, .block = block, .engine = cache->engine};
    int callers_threads = onednn_use_threads(1);
    STEP(&steps, describe(&made->description, made->engine, block));
    STEP(&steps, dnnl_primitive_create(&made->matmul, made->description));
    onednn_use_threads(callers_threads);
    if (steps.status == dnnl_success)
        cache->primitives = made;
    else
        destroy_primitive(made);
    return steps.status;
}

static bool is_same_block(struct bf16_block a, struct bf16_block b) {
    return a.m == b.m && a.n == b.n && a.k == b.k && a.in_panels == b.in_panels;
}

const struct bf16_primitive *onednn_prepare_bf16(const struct device *device,
                                                 struct bf16_block block) {
    struct cache *cache = open_cache(device);
    for (struct bf16_primitive *each = cache ? cache->primitives : NULL; each; each = each->next)
        if (is_same_block(each->block, block))
            return each;
    dnnl_status_t status = add_primitive(cache, block);
    if (status == dnnl_success)
        return cache->primitives;
    (void)snprintf((char *)device->failure, sizeof device->failure,
                   "oneDNN could not prepare a product in bf16: %s", dnnl_status2str(status));
    return NULL;
}

size_t onednn_bf16_scratchpad(const struct bf16_primitive *primitive) {
    return dnnl_memory_desc_get_size(LAYOUT_OF(primitive->description, DNNL_ARG_SCRATCHPAD));
}

const char *onednn_multiply_bf16(const struct bf16_primitive *primitive, const void *a,
                                 const void *b, float *out, void *scratchpad) {
    void *data[ARGUMENTS] = {(void *)a, (void *)b, out, scratchpad};
    dnnl_exec_arg_t arguments[ARGUMENTS] = {{DNNL_ARG_SRC, NULL},
                                            {DNNL_ARG_WEIGHTS, NULL},
                                            {DNNL_ARG_DST, NULL},
                                            {DNNL_ARG_SCRATCHPAD, NULL}};
    int count = onednn_bf16_scratchpad(primitive) > 0 ? ARGUMENTS : SCRATCHPAD;
    struct steps steps = {dnnl_success};
    dnnl_stream_t stream = NULL;
    int callers_threads = onednn_use_threads(1);
    STEP(&steps, dnnl_stream_create(&stream, primitive->engine, dnnl_stream_default_flags));
    for (int i = 0; i < count; i++)
        STEP(&steps, dnnl_memory_create(&arguments[i].memory,
                                        LAYOUT_OF(primitive->description, arguments[i].arg),
                                        primitive->engine, data[i]));
    STEP(&steps, dnnl_primitive_execute(primitive->matmul, stream, count, arguments));
    STEP(&steps, dnnl_stream_wait(stream));
    for (int i = 0; i < count; i++)
        (void)dnnl_memory_destroy(arguments[i].memory);
    (void)dnnl_stream_destroy(stream);
    onednn_use_threads(callers_threads);
    return steps.status == dnnl_success ? NULL : dnnl_status2str(steps.status);
}
