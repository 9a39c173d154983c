/* Exports a model, or its adapters, as a GGUF file. */
#include "models/decoder/decoder.h"

#include "data/tokenizer/tokenizer.h"
#include "io/gguf/gguf.h"
#include "io/safetensors/merging.h"
#include "runtime/options.h"
#include "tensor/storage/encode.h"
#include "tensor/storage/formats.h"

#include <stdlib.h>

DEFINE_OPTIONS(export, NEAP_EXPORT_OPTIONS)

/* Where a tensor of the file comes from. */
struct export_source {
    neap_tensor weight;          /* as [rows, width] or [width] */
    const struct linear *merges; /* or NULL */
    int64_t interleaved_rows;
    float gain, excess;
};

struct export {
    neap_ctx *ctx;
    const neap_lm *lm;
    neap_export_options options;
    json_t *metadata;
    struct bytes tensors, sources; /* an array of each, in step */
    struct merging merging;        /* of the tensor that is being written */
    struct bytes row;

    /* The adapter that a saved folder has merged into its weights, if there is one. */
    neap_file *merged;
    struct document merged_config;
    int64_t widened;
};

static void add_tensor(struct export *job, const char *name, const char *suffix, neap_format format,
                       struct export_source source) {
    struct gguf_tensor tensor = {.shape = neap_shape_of(source.weight), .format = format};
    (void)snprintf(tensor.name, sizeof tensor.name, "%.55s%.8s", name, suffix);
    bytes_append(job->ctx, &job->tensors, &tensor, sizeof tensor);
    bytes_append(job->ctx, &job->sources, &source, sizeof source);
}

static neap_tensor row_of(neap_tensor weight, int64_t row) {
    return neap_rank(weight) == 1 ? weight : neap_slice(weight, 0, row, row + 1);
}

static bool read_row(neap_tensor weight, int64_t row, float *values) {
    neap_scope scope = neap_no_grad(weight.ctx);
    neap_status status = neap_to_array(row_of(weight, row), NEAP_F32, values, neap_dim(weight, -1));
    neap_scope_close(scope);
    return status == NEAP_OK;
}

/* `errors` is followed by as much room again. */
static void find_rounding_errors(neap_format format, const float *values, int64_t width,
                                 float *errors) {
    encode_elements(format, errors + width, values, width);
    decode_elements(format, errors, errors + width, width);
    for (int64_t i = 0; i < width; i++)
        errors[i] = values[i] - errors[i];
}

/* Rounding takes an adapter away where the weight without it lies on the format's grid. Elsewhere
 * the weight's own rounding dithers, and the adapter survives in the mean. */
static bool loses_adapter(struct export *job, neap_tensor weight, bool is_merged,
                          neap_format format) {
    enum { SAMPLED_ROWS = 64, ARRAYS = 4 };
    int64_t width = neap_dim(weight, 1), rows = neap_dim(weight, 0);
    float *values = host_allocate(job->ctx, (size_t)width, ARRAYS * sizeof *values);
    double size = 0, lost = 0, dither = 0;
    for (int64_t row = 0;
         values && row < rows && row < SAMPLED_ROWS && read_row(weight, row, values); row++) {
        float *change = values + width, *errors = change + width;
        memset(change, 0, (size_t)width * sizeof *change);
        merging_apply(&job->merging, NEAP_F32, change, row * width, width);
        for (int64_t i = 0; is_merged && i < width; i++)
            values[i] -= change[i];
        find_rounding_errors(format, values, width, errors);
        for (int64_t i = 0; i < width; i++) {
            dither += (double)errors[i] * errors[i];
            values[i] += change[i];
        }
        find_rounding_errors(format, values, width, errors);
        for (int64_t i = 0; i < width; i++) {
            lost += (double)errors[i] * change[i];
            size += (double)change[i] * change[i];
        }
    }
    free(values);
    return dither < size && lost > size / 10;
}

static bool find_merged_adapter(struct export *job, const char *name, neap_shape shape) {
    char module[256], names[2][512];
    neap_file_entry factors[2] = {{.size = sizeof *factors}, {.size = sizeof *factors}};
    (void)snprintf(module, sizeof module, "%.*s", (int)(strrchr(name, '.') - name), name);
    for (int i = 0; i < 2; i++) {
        (void)snprintf(names[i], sizeof names[i], PEFT_PREFIX "%s.lora_%c.weight", module, "AB"[i]);
        if (!neap_file_find(job->merged, names[i], &factors[i]))
            return false;
    }
    int64_t rank = factors[0].shape.dims[0];
    return shape_equal(factors[0].shape, NEAP_SHAPE(rank, shape.dims[1])) &&
           shape_equal(factors[1].shape, NEAP_SHAPE(shape.dims[0], rank)) &&
           merging_from(&job->merging, neap_file_read(job->merged, names[0]),
                        neap_file_read(job->merged, names[1]),
                        adapter_alpha(&job->merged_config, module, rank) / (double)rank, false);
}

static neap_format choose_format(struct export *job, const char *name, neap_tensor stored,
                                 struct export_source source) {
    neap_shape shape = neap_shape_of(source.weight);
    neap_format asked =
        fitting_format(job->options.converts ? job->options.format : neap_format_of(stored), shape);
    if (source.merges && !job->options.converts)
        return NEAP_FORMAT_PLAIN;
    neap_format format = asked;
    neap_scope scope = neap_no_grad(job->ctx);
    bool has_adapter =
        source.merges ? merging_begin(&job->merging, source.merges, source.merges->is_transposed)
                      : job->options.converts && find_merged_adapter(job, name, shape);
    while (has_adapter && format && loses_adapter(job, source.weight, !source.merges, format))
        format = format == NEAP_FORMAT_F16 ? NEAP_FORMAT_PLAIN : NEAP_FORMAT_F16;
    merging_free(&job->merging);
    neap_scope_close(scope);
    job->widened += format != asked;
    return format;
}

static void add_weight(const char *name, neap_tensor weight, const struct linear *linear,
                       void *user) {
    struct export *job = user;
    struct gguf_place place;
    find_gguf_place(&job->lm->base->shape, name, &place);
    struct export_source source = {
        linear && linear->is_transposed ? neap_transpose(weight, 0, 1) : weight,
        linear && linear->adapter.up ? linear : NULL, place.interleaved_rows, 1, place.excess};
    bool is_added =
        strncmp(place.name, "position_embd", strlen("position_embd")) == 0; /* only in f32 */
    add_tensor(job, place.name, "",
               neap_rank(weight) == 1 || is_added ? NEAP_FORMAT_PLAIN
                                                  : choose_format(job, name, weight, source),
               source);
}

/* The file has one alpha, so an adapter with another has the difference in its second factor. */
static void add_adapter(const char *name, neap_tensor weight, const struct linear *linear,
                        void *user) {
    struct export *job = user;
    if (departs_from_base(job->lm, weight))
        fail(job->ctx, NEAP_ERROR_ARGUMENT,
             "%s was trained too, which an adapter for llama.cpp cannot hold: export the merged "
             "model",
             name);
    if (!linear || !linear->adapter.up)
        return;
    struct gguf_place place;
    find_gguf_place(&job->lm->base->shape, name, &place);
    double alpha = linear->adapter.scale * (double)linear_of(linear->adapter.down)->out;
    if (!member_of(job->metadata, "adapter.lora.alpha"))
        json_put(job->ctx, job->metadata, "adapter.lora.alpha", json_real(alpha));
    float gain = (float)(alpha / json_real_value(member_of(job->metadata, "adapter.lora.alpha")));
    neap_format format = job->options.converts ? job->options.format : NEAP_FORMAT_PLAIN;
    format = is_quantized(format) ? NEAP_FORMAT_F16 : format;
    add_tensor(job, place.name, ".lora_a", format,
               (struct export_source){linear_of(linear->adapter.down)->weight, NULL, 0, 1, 0});
    add_tensor(job, place.name, ".lora_b", format,
               (struct export_source){linear_of(linear->adapter.up)->weight, NULL,
                                      place.interleaved_rows, gain, 0});
}

/* The inverse of interleaved_row. */
static int64_t source_row(int64_t row, int64_t head_rows) {
    int64_t within = head_rows ? row % head_rows : 0;
    return row - within + within / 2 + within % 2 * (head_rows / 2);
}

static void copy_row(const struct export_source *source, int64_t row, void *to, int64_t bytes) {
    neap_scope scope = neap_no_grad(source->weight.ctx);
    const struct tensor *stored = resolve(row_of(source->weight, row), "export");
    neap_to_array(handle_of(stored ? encoded_bytes(stored) : NULL), NEAP_U8, to, bytes);
    neap_scope_close(scope);
}

static void convert_row(struct export *job, const struct gguf_tensor *tensor, int64_t row,
                        void *to) {
    const struct export_source *source = tensor->source;
    int64_t width = shape_last(tensor->shape);
    float *values = (float *)(void *)job->row.at;
    if (!read_row(source->weight, row, values))
        return;
    if (source->merges)
        merging_apply(&job->merging, NEAP_F32, values, row * width, width);
    for (int64_t i = 0; (source->gain != 1 || source->excess != 0) && i < width; i++)
        values[i] = values[i] * source->gain + source->excess;
    for (int64_t i = 0; tensor->shape.rank == 1 && i < width;
         i++) /* a bias's rows are its elements */
        values[width + i] = values[source_row(i, source->interleaved_rows)];
    encode_elements(tensor->format, to, tensor->shape.rank == 1 ? values + width : values, width);
    if (find_bad_block(tensor->format, to, width) >= 0)
        fail(job->ctx, NEAP_ERROR_NOT_FINITE, "%s has a value that is not finite in %s",
             tensor->name, neap_format_name(tensor->format));
}

static bool fetch_rows(const struct gguf_tensor *tensor, int64_t first, int64_t count, void *to,
                       void *user) {
    struct export *job = user;
    const struct export_source *source = tensor->source;
    int64_t width = shape_last(tensor->shape), bytes = format_bytes(tensor->format, width);
    bool is_as_stored = !source->merges && tensor->format == neap_format_of(source->weight) &&
                        is_in_whole_blocks(resolve(source->weight, "export"));
    if (source->merges && first == 0) {
        merging_free(&job->merging);
        merging_begin(&job->merging, source->merges, source->merges->is_transposed);
    }
    bytes_reserve(job->ctx, &job->row, 2 * (size_t)width * sizeof(float));
    for (int64_t i = 0; i < count && is_healthy(job->ctx); i++) {
        int64_t row = source_row(first + i, source->interleaved_rows);
        if (is_as_stored)
            copy_row(source, row, (char *)to + i * bytes, bytes);
        else
            convert_row(job, tensor, row, (char *)to + i * bytes);
    }
    return is_healthy(job->ctx);
}

static void take_rope_tensors(struct export *job) {
    for (int i = 0; i < COUNT_OF(rope_tensors); i++) {
        const json_t *list = member_of(job->metadata, rope_tensors[i]);
        float factors[MOST_HEAD_WIDTH / 2];
        for (size_t pair = 0; pair < json_array_size(list); pair++)
            factors[pair] = (float)json_real_value(json_array_get(list, pair));
        neap_shape shape = NEAP_SHAPE((int64_t)json_array_size(list));
        if (list)
            add_tensor(job, rope_tensors[i], "", NEAP_FORMAT_PLAIN,
                       (struct export_source){neap_from_array(job->ctx, NEAP_F32, shape, factors),
                                              NULL, 0, 1, 0});
        (void)json_object_del(job->metadata, rope_tensors[i]);
    }
}

static void describe_model(struct export *job) {
    const struct pretrained *base = job->lm->base;
    struct tokenizer_files files = {0};
    if (job->lm->depth != base->shape.depth)
        fail(job->ctx, NEAP_ERROR_ARGUMENT,
             "save a model of another depth as a folder, and export that");
    job->metadata =
        metadata_from_architecture(&(struct document){job->ctx, base->path, NULL}, &base->shape);
    neap_tokenizer *tokenizer = neap_lm_tokenizer(job->lm);
    if (tokenizer && tokenizer_files_read(&files, job->ctx, base->path, base->chat_template))
        tokenizer_to_gguf(tokenizer, &files, base->shape.vocabulary, job->metadata);
    tokenizer_files_free(&files);
    json_put(job->ctx, job->metadata, "general.quantization_version", json_integer(2));
    take_rope_tensors(job);

    struct file_path folder = path_within(base->path, NEAP_ADAPTER_NAME);
    struct file_path config = path_within(folder.text, ADAPTER_CONFIG_NAME);
    job->merged_config = (struct document){job->ctx, config.text, NULL};
    if (job->options.converts && path_exists(config.text) &&
        read_adapter_config(&job->merged_config))
        job->merged =
            neap_file_open(job->ctx, path_within(folder.text, NEAP_ADAPTER_WEIGHTS_NAME).text);
    visit_model_weights(job->lm, add_weight, job);
    neap_file_close(job->merged);
    json_decref(job->merged_config.json);
    job->merged_config = (struct document){0};
}

static void describe_adapters(struct export *job) {
    job->metadata =
        json_pack("{ss ss ss}", "general.architecture", job->lm->base->shape.family->gguf_name,
                  "general.type", "adapter", "adapter.type", "lora");
    if (!has_adapters(job->lm))
        fail(job->ctx, NEAP_ERROR_ARGUMENT, "this model has no adapters to export");
    visit_model_weights(job->lm, add_adapter, job);
}

neap_status neap_export_gguf_with(neap_lm *lm, const char *path, const neap_export_options *given) {
    struct export job = {.ctx = pretrained_context(lm), .lm = lm};
    if (!job.ctx || !can_use_path(job.ctx, path) ||
        !read_export_options(job.ctx, given, &job.options))
        return lm_status(lm);
    if ((unsigned)job.options.format >= FORMAT_COUNT || lacks_values(job.ctx))
        fail_at(job.ctx, path, NEAP_ERROR_ARGUMENT,
                "needs a .format that is one, and a model with values");
    neap_scope scope = neap_no_grad(job.ctx);
    if (is_healthy(job.ctx))
        (job.options.only_adapter ? describe_adapters : describe_model)(&job);
    struct gguf_tensor *tensors = (struct gguf_tensor *)(void *)job.tensors.at;
    struct gguf_contents contents = {job.metadata, tensors, job.tensors.length / sizeof *tensors,
                                     fetch_rows, &job};
    for (size_t i = 0; i < contents.count; i++)
        tensors[i].source = job.sources.at + i * sizeof(struct export_source);
    if (is_healthy(job.ctx))
        gguf_write(job.ctx, path, &contents);
    neap_scope_close(scope);
    if (job.options.widened)
        *job.options.widened = job.widened;
    merging_free(&job.merging);
    json_decref(job.metadata);
    free(job.tensors.at);
    free(job.sources.at);
    free(job.row.at);
    return neap_error(job.ctx);
}
