/* Describes convolutions to oneDNN, and keeps the primitives that it compiles for them. */
#include "backends/cpu/onednn/primitives.h"

#include "backends/host/host.h"

#include <stdlib.h>

int argument_of(const struct problem *problem, enum operand operand) {
    if (operand == OPERAND_Y)
        return problem->result == OPERAND_Y ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST;
    if (operand == OPERAND_X)
        return problem->result == OPERAND_X ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC;
    return problem->result == OPERAND_WEIGHT ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS;
}

/* All that making one problem's primitives needs for a while. Once `status` is bad, steps do
 * nothing. */
struct maker {
    struct primitives *made;
    dnnl_status_t status;
    dnnl_primitive_attr_t attributes;
    dnnl_memory_desc_t plain[OPERAND_COUNT], any[OPERAND_COUNT], bias;
    dnnl_dims_t strides, gaps, padding;
    dnnl_primitive_desc_t forward, backward, reorders[OPERAND_COUNT];
};

static void describe_operand(struct maker *maker, enum operand operand) {
    static const dnnl_format_tag_t row_major[] = {[4] = dnnl_abcd, dnnl_abcde, dnnl_abcdef};
    const struct convolution_shape *shape = &maker->made->problem.shape;
    dnnl_dims_t dims = {shape->batch,
                        operand == OPERAND_X ? shape->in_channels : shape->out_channels};
    int rank = 2;
    if (operand == OPERAND_WEIGHT) {
        rank = 0;
        if (shape->groups > 1)
            dims[rank++] = shape->groups;
        dims[rank++] = shape->out_channels / shape->groups;
        dims[rank++] = shape->in_channels / shape->groups;
    }
    for (int axis = first_library_axis(&shape->sliding); axis < SPATIAL_AXES; axis++) {
        const struct slide *slide = &shape->sliding.axes[axis];
        const int64_t extents[OPERAND_COUNT] = {slide->in, slide->taps, slide->out};
        dims[rank++] = extents[operand];
    }
    STEP(maker, layout_create(&maker->plain[operand], rank, dims, dnnl_f32, row_major[rank]));
    STEP(maker, layout_create(&maker->any[operand], rank, dims, dnnl_f32, dnnl_format_tag_any));
}

static void describe(struct maker *maker) {
    const struct convolution_shape *shape = &maker->made->problem.shape;
    for (int axis = first_library_axis(&shape->sliding), i = 0; axis < SPATIAL_AXES; axis++, i++) {
        maker->strides[i] = shape->sliding.axes[axis].stride;
        maker->gaps[i] = shape->sliding.axes[axis].dilation - 1;
        maker->padding[i] = shape->sliding.axes[axis].padding;
    }
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        describe_operand(maker, operand);
    STEP(maker,
         layout_create(&maker->bias, 1, (dnnl_dims_t){shape->out_channels}, dnnl_f32, dnnl_a));
    STEP(maker, dnnl_primitive_attr_create(&maker->attributes));
    STEP(maker,
         dnnl_primitive_attr_set_scratchpad_mode(maker->attributes, dnnl_scratchpad_mode_user));
#if DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 205
    /* Otherwise a variable in the environment could lower the precision. */
    STEP(maker, dnnl_primitive_attr_set_fpmath_mode(maker->attributes, dnnl_fpmath_mode_strict));
#endif
}

#define X LAYOUT(maker->any[OPERAND_X])
#define WEIGHT LAYOUT(maker->any[OPERAND_WEIGHT])
#define BIAS (maker->made->problem.has_bias ? LAYOUT(maker->bias) : NULL)
#define Y_AND_WINDOW \
    LAYOUT(maker->any[OPERAND_Y]), maker->strides, maker->gaps, maker->padding, maker->padding

/* A backward convolution takes the forward one as a hint. */
static void choose_implementation(struct maker *maker) {
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    dnnl_engine_t engine = maker->made->engine;
    enum operand result = maker->made->problem.result;
#if DNNL_VERSION_MAJOR >= 3
    STEP(maker, dnnl_convolution_forward_primitive_desc_create(
                    &maker->forward, engine, dnnl_forward_training, direct, X, WEIGHT, BIAS,
                    Y_AND_WINDOW, maker->attributes));
    if (result == OPERAND_X)
        STEP(maker, dnnl_convolution_backward_data_primitive_desc_create(
                        &maker->backward, engine, direct, X, WEIGHT, Y_AND_WINDOW, maker->forward,
                        maker->attributes));
    if (result == OPERAND_WEIGHT)
        STEP(maker, dnnl_convolution_backward_weights_primitive_desc_create(
                        &maker->backward, engine, direct, X, WEIGHT, NULL, Y_AND_WINDOW,
                        maker->forward, maker->attributes));
#else
    dnnl_convolution_desc_t op;
    STEP(maker, dnnl_dilated_convolution_forward_desc_init(&op, dnnl_forward_training, direct, X,
                                                           WEIGHT, BIAS, Y_AND_WINDOW));
    STEP(maker, dnnl_primitive_desc_create(&maker->forward, &op, maker->attributes, engine, NULL));
    if (result == OPERAND_X)
        STEP(maker, dnnl_dilated_convolution_backward_data_desc_init(&op, direct, X, WEIGHT,
                                                                     Y_AND_WINDOW));
    if (result == OPERAND_WEIGHT)
        STEP(maker, dnnl_dilated_convolution_backward_weights_desc_init(&op, direct, X, WEIGHT,
                                                                        NULL, Y_AND_WINDOW));
    if (result != OPERAND_Y)
        STEP(maker, dnnl_primitive_desc_create(&maker->backward, &op, maker->attributes, engine,
                                               maker->forward));
#endif
}

static void compile(struct maker *maker, dnnl_primitive_t *primitive,
                    const_dnnl_primitive_desc_t description) {
    if (STEP(maker, dnnl_primitive_create(primitive, description)) != dnnl_success)
        return;
    size_t bytes = dnnl_memory_desc_get_size(LAYOUT_OF(description, DNNL_ARG_SCRATCHPAD));
    if (bytes > maker->made->scratchpad_bytes)
        maker->made->scratchpad_bytes = bytes;
}

static void compile_reorder(struct maker *maker, const_dnnl_primitive_desc_t convolution,
                            enum operand operand) {
    struct primitives *made = maker->made;
    int argument = argument_of(&made->problem, operand);
    bool unpacks = (int)operand == made->problem.result;
    made->packed_bytes[operand] = dnnl_memory_desc_get_size(LAYOUT_OF(convolution, argument));
    STEP(maker, dnnl_reorder_primitive_desc_create(
                    &maker->reorders[operand],
                    unpacks ? LAYOUT_OF(convolution, argument) : LAYOUT(maker->plain[operand]),
                    made->engine,
                    unpacks ? LAYOUT(maker->plain[operand]) : LAYOUT_OF(convolution, argument),
                    made->engine, maker->attributes));
    compile(maker, &made->reorders[operand], maker->reorders[operand]);
}

/* oneDNN's destructors take NULL. */
static void destroy_maker(struct maker *maker) {
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++) {
        layout_destroy(maker->plain[operand]);
        layout_destroy(maker->any[operand]);
        (void)dnnl_primitive_desc_destroy(maker->reorders[operand]);
    }
    layout_destroy(maker->bias);
    (void)dnnl_primitive_desc_destroy(maker->forward);
    (void)dnnl_primitive_desc_destroy(maker->backward);
    (void)dnnl_primitive_attr_destroy(maker->attributes);
}

static void destroy_primitives(struct primitives *primitives) {
    (void)dnnl_primitive_destroy(primitives->convolution);
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        (void)dnnl_primitive_destroy(primitives->reorders[operand]);
    *primitives = (struct primitives){0};
}

static dnnl_status_t make_primitives(struct primitives *made) {
    struct maker maker = {.made = made, .status = dnnl_success};
    int callers_threads = onednn_use_threads(1);
    describe(&maker);
    choose_implementation(&maker);
    dnnl_primitive_desc_t convolution = maker.backward ? maker.backward : maker.forward;
    compile(&maker, &made->convolution, convolution);
    for (enum operand operand = 0; operand < OPERAND_COUNT && maker.status == dnnl_success;
         operand++)
        compile_reorder(&maker, convolution, operand);
    onednn_use_threads(callers_threads);
    destroy_maker(&maker);
    if (maker.status != dnnl_success)
        destroy_primitives(made);
    return maker.status;
}

/* Several times the kinds of convolution in a large model. The oldest makes way. */
enum { CACHE_CAPACITY = 512 };

struct cache {
    struct host_attachment attachment;
    dnnl_engine_t engine;
    dnnl_status_t last_status;
    int64_t made;
    struct primitives entries[CACHE_CAPACITY];
};

static void destroy_cache(struct host_attachment *attachment) {
    struct cache *cache = (struct cache *)attachment;
    for (int64_t i = 0; i < cache->made && i < CACHE_CAPACITY; i++)
        destroy_primitives(&cache->entries[i]);
    (void)dnnl_engine_destroy(cache->engine);
    free(cache);
}

static struct cache *open_cache(const struct device *device) {
    struct host_attachment **slot = host_attachment_of(device, ATTACHED_CONVOLUTIONS);
    struct cache *cache = *slot ? (struct cache *)*slot : calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    cache->attachment.destroy = destroy_cache;
    *slot = &cache->attachment;
    if (!cache->engine)
        cache->last_status = dnnl_engine_create(&cache->engine, dnnl_cpu, 0);
    return cache->engine ? cache : NULL;
}

const struct primitives *primitives_find(const struct device *device, const struct problem *problem,
                                         dnnl_status_t *why_not) {
    const struct cache *cache =
        (const struct cache *)*host_attachment_of(device, ATTACHED_CONVOLUTIONS);
    *why_not = cache ? cache->last_status : dnnl_out_of_memory;
    for (int64_t i = 0; cache && i < cache->made && i < CACHE_CAPACITY; i++)
        if (memcmp(&cache->entries[i].problem, problem, sizeof *problem) == 0)
            return &cache->entries[i];
    return NULL;
}

const struct primitives *primitives_prepare(const struct device *device,
                                            const struct problem *problem) {
    dnnl_status_t why_not;
    const struct primitives *found = primitives_find(device, problem, &why_not);
    struct cache *cache = found ? NULL : open_cache(device);
    if (!cache)
        return found;
    struct primitives *entry = &cache->entries[cache->made % CACHE_CAPACITY];
    destroy_primitives(entry);
    *entry = (struct primitives){.problem = *problem, .engine = cache->engine};
    cache->last_status = make_primitives(entry);
    if (cache->last_status != dnnl_success)
        return NULL;
    cache->made++;
    return entry;
}
