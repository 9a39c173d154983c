/* Fails each allocation of reading and writing files. */
#include "tests/allocation/trial.h"
#include "tests/support/tiny_decoder.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char folder[] = "/tmp/neap-allocation-XXXXXX";

static void enter_folder(void) {
    cr_assert(mkdtemp(folder) && chdir(folder) == 0);
}

static void remove_folder(void) {
    static const char *const written[] = {"file", NEAP_CONFIG_NAME, "tokenizer.json",
                                          "tokenizer_config.json", "chats"};
    for (size_t i = 0; i < sizeof written / sizeof *written; i++)
        (void)unlink(written[i]);
    cr_expect(rmdir(folder) == 0, "a partial file was left in %s", folder);
}

TestSuite(files, .init = enter_folder, .fini = remove_folder);

/* Syncing each of some thousand files would take most of the time. */
int __wrap_fsync(int descriptor);  /* NOLINT(bugprone-reserved-identifier) */
int __wrap_fsync(int descriptor) { /* NOLINT(bugprone-reserved-identifier) */
    return 0;
}

static void write_file(const char *bytes, size_t count) {
    FILE *file = fopen("file", "wbe");
    cr_assert(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
}

static void see_file(struct scene *scene) {
    char bytes[4096];
    FILE *file = fopen("file", "rbe");
    see_bytes(scene, bytes, file ? fread(bytes, 1, sizeof bytes, file) : 0);
    if (file)
        (void)fclose(file);
}

/* Its names are long enough for Jansson's buffers to grow. */
static void build(struct scene *scene) {
    scene->net = neap_sequential(neap_root(scene->ctx), "net");
    neap_linear(scene->net, "a_name_of_more_than_thirty_two_characters", 2, 2);
    scene->x = neap_ones(scene->ctx, NEAP_F32, NEAP_SHAPE(2, 2));
}

static neap_tensor loss(void *user) {
    const struct scene *scene = user;
    return neap_sum(neap_call(scene->net, scene->x));
}

static void make_optimizer(struct scene *scene) {
    scene->optim = neap_adam(scene->net);
}

static void step(struct scene *scene) {
    neap_train_step(scene->optim, loss, scene);
}

static void save(struct scene *scene) {
    neap_metadata note = {"key", "value"};
    neap_save(scene->net, "file", .metadata = &note, .metadata_count = 1);
    see_file(scene);
}

static void load(struct scene *scene) {
    neap_load(scene->net, "file", .optional_prefix = "module.");
}

static void read_tensor(struct scene *scene) {
    neap_file *file = neap_file_open(scene->ctx, "file");
    neap_file_entry entry = {.size = sizeof entry};
    if (neap_file_list(file, 0, &entry))
        see_tensor(scene, neap_file_read(file, entry.name));
}

Test(files, weights_are_saved_and_loaded_whole_or_not_at_all) {
    fail_each_allocation(
        (struct story){.set_up = build, .acts = {save, make_optimizer, step, load, read_tensor}});
}

static void build_run(struct scene *scene) {
    build(scene);
    make_optimizer(scene);
    scene->batcher = neap_examples(scene->ctx, 4, 1);
    neap_next_batch(scene->batcher);
    step(scene);
}

static void save_checkpoint(struct scene *scene) {
    neap_save_checkpoint(scene->net, "file", .optims = {scene->optim},
                         .batchers = {scene->batcher});
    see_file(scene);
}

Test(files, a_checkpoint_is_saved_whole_or_not_at_all) {
    fail_each_allocation((struct story){.set_up = build_run, .acts = {save_checkpoint}});
}

static void go_past_a_checkpoint(struct scene *scene) {
    build_run(scene);
    if (access("file", F_OK) != 0)
        save_checkpoint(scene);
    neap_next_batch(scene->batcher);
    step(scene);
    neap_freeze(scene->net);
    scene->seen = 0;
}

static void resume(struct scene *scene) {
    bool has_resumed =
        !neap_resume(scene->net, "file", .optims = {scene->optim}, .batchers = {scene->batcher});
    int64_t steps = has_resumed ? 1 : 2;
    REQUIRE(scene->ctx,
            neap_step(scene->ctx) == steps && neap_applied_updates(scene->optim) == steps);
    REQUIRE(scene->ctx, neap_batch_number(scene->batcher) == (has_resumed ? -1 : 1));
}

Test(files, a_run_is_resumed_whole_or_not_at_all) {
    fail_each_allocation(
        (struct story){.set_up = go_past_a_checkpoint, .acts = {resume, step, step}});
}

static void write_npy(struct scene *scene) {
    neap_write_npy(scene->x, "file");
    see_file(scene);
}

static void see_array(struct scene *scene, const neap_array *array) {
    if (array)
        see_tensor(scene, neap_from_array(scene->ctx, array->dtype, array->shape, array->elements));
}

static void read_npy(struct scene *scene) {
    static const char bytes[] = "\x93NUMPY\1\0\x37\0"
                                "{'descr': '|u1', 'fortran_order': True, 'shape': (2,2)}stuv";
    write_file(bytes, sizeof bytes - 1);
    see_array(scene, neap_read_npy(scene->ctx, "file"));
}

Test(files, arrays_are_written_and_read) {
    fail_each_allocation((struct story){.set_up = build, .acts = {write_npy, read_npy}});
}

static void read_gzipped_idx(struct scene *scene) {
    /* The bytes a, b and c. */
    static const char bytes[] = "\x1F\x8B\x08\x00\x00\x00\x00\x00\x02\x03\x63\x60\xE0\x60\x64\x60"
                                "\x60\x60\x4E\x4C\x4A\x06\x00\x54\x24\x25\xC4\x0B\x00\x00\x00";
    write_file(bytes, sizeof bytes - 1);
    see_array(scene, neap_read_idx(scene->ctx, "file"));
}

Test(files, a_gzipped_array_is_read) {
    fail_each_allocation((struct story){.acts = {read_gzipped_idx}});
}

static void deal_pairs(struct scene *scene) {
    static const char bytes[] = "Go.\tVa !\nHi.\tSalut.\nNo.\tNon.\n";
    write_file(bytes, sizeof bytes - 1);
    const neap_pairs *pairs = neap_read_pairs(scene->ctx, "file");
    neap_symbols *symbols = neap_symbols_of(scene->ctx, pairs->targets, pairs->count);
    neap_batcher *batcher = neap_examples(scene->ctx, pairs->count, 2);
    neap_next_batch(batcher);
    const char *text = neap_to_text(symbols, neap_batch_text(batcher, symbols, pairs->targets), 1);
    see_bytes(scene, text, strlen(text));
}

Test(files, pairs_are_read_dealt_and_spelled) {
    fail_each_allocation((struct story){.acts = {deal_pairs}});
}

static void trace_a_call(struct scene *scene) {
    neap_trace_begin(scene->ctx, "file");
    neap_tensor result = loss(scene);
    neap_trace_end(scene->ctx);
    see_tensor(scene, result);
}

Test(files, a_call_is_traced) {
    fail_each_allocation((struct story){.set_up = build, .acts = {trace_a_call}});
}

static void write_gpt2_config(struct scene *scene) {
    static const char config[] =
        "{\"vocab_size\": 3, \"n_positions\": 2, \"n_embd\": 1, \"n_head\": 1, \"n_layer\": 1}";
    scene->net = neap_root(scene->ctx);
    neap_save_bytes(scene->ctx, NEAP_CONFIG_NAME, config, sizeof config - 1);
}

static void build_gpt2(struct scene *scene) {
    neap_build_pretrained(scene->net, neap_open_pretrained(scene->ctx, "."));
}

Test(files, gpt2_is_built_from_its_folder_whole_or_not_at_all) {
    fail_each_allocation((struct story){.set_up = write_gpt2_config, .acts = {build_gpt2}});
}

static void write_decoder(struct scene *scene) {
    static const char *const files[][2] = {TINY_DECODER_FILES, {"chats", TINY_CHAT}};
    scene->net = neap_root(scene->ctx);
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        neap_save_bytes(scene->ctx, files[i][0], files[i][1], strlen(files[i][1]));
}

static void read_conversations(struct scene *scene) {
    const neap_dataset *chats = neap_open_dataset(neap_open_tokenizer(scene->ctx, "."), "chats");
    neap_tokens tokens = neap_read_conversation(chats, 0);
    see_bytes(scene, tokens.ids, (size_t)tokens.count * sizeof *tokens.ids);
}

Test(files, conversations_are_read_through_a_tokenizer_and_its_template) {
    fail_each_allocation((struct story){.set_up = write_decoder, .acts = {read_conversations}});
}
