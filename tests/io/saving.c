/* What a saved file holds, and what a failed save leaves behind. */
#include "tests/support/folder.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

FOLDER_SUITE(saving);

static neap_status save_one(const char *path, neap_tensor x) {
    return neap_save_tensors(x.ctx, path, (&(neap_named_tensor){"x", x}), 1);
}

static neap_tensor round_trip(neap_tensor x) {
    save_one(path_of("x"), x);
    return neap_file_read(neap_file_open(x.ctx, path_of("x")), "x");
}

TEST(saving, a_file_has_exactly_the_bytes_of_the_format_with_wide_elements_first) {
    neap_named_tensor tensors[] = {{"flag", VECTOR(ctx, NEAP_BOOL, 1)},
                                   {"w", TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 2), 1, -2)}};
    neap_save_tensors(ctx, path_of("saved"), tensors, 2);
    const char *expected =
        write_safetensors("expected",
                          "{'__metadata__':{'neap.checksum':'5a7bdbfff5ea595f'," /* by libxxhash */
                          "'neap.format_version':'1','format':'pt'},"
                          "'flag':{'dtype':'BOOL','shape':[1],'data_offsets':[8,9]},"
                          "'w':{'dtype':'F32','shape':[1,2],'data_offsets':[0,8]}}   ",
                          LITERAL("\0\0\x80\x3F\0\0\0\xC0\1"));
    cr_expect(same_bytes(read_bytes(path_of("saved")), read_bytes(expected)));
    cr_expect_eq(read_bytes(expected).at[0] % 8, 0);
}

TEST(saving, every_dtype_and_rank_comes_back) {
    const neap_shape shapes[] = {NEAP_SCALAR, NEAP_SHAPE(2, 0), NEAP_SHAPE(1, 2, 1, 2, 1, 2, 1, 2)};
    for (int dtype = NEAP_F32; dtype <= NEAP_BOOL; dtype++) {
        for (int i = 0; i < LENGTH(shapes); i++) {
            neap_tensor x = neap_cast(counting(ctx, NEAP_I32, shapes[i]), dtype);
            neap_tensor back = round_trip(x);
            cr_expect_eq((int)neap_dtype_of(back), dtype);
            expect_shape(HERE, back, shapes[i]);
            EXPECT_SAME_BITS(values_of(back), values_of(x));
        }
    }
    EXPECT_VALUES(round_trip(VECTOR(ctx, NEAP_F32, NAN, -INFINITY)), NAN, -INFINITY);
}

TEST(saving, a_view_is_saved_as_its_logical_values) {
    neap_tensor x = counting(ctx, NEAP_F32, NEAP_SHAPE(2, 3));
    EXPECT_VALUES(round_trip(neap_transpose(x, 0, 1)), 0, 3, 1, 4, 2, 5);
    EXPECT_VALUES(round_trip(neap_broadcast(neap_slice(x, 1, 1, 2), NEAP_SHAPE(2, 2))), 1, 1, 4, 4);
}

TEST(saving, a_large_view_streams_without_a_copy) {
    enum { ROWS = 70001, COLUMNS = 3 };
    neap_tensor x = neap_transpose(counting(ctx, NEAP_I32, NEAP_SHAPE(ROWS, COLUMNS)), 0, 1);
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    neap_reset_peaks(ctx);
    save_one(path_of("x"), x);
    cr_expect_lt(neap_peak_bytes(ctx, NEAP_MEMORY_WORKING) - before, before / 4);
    struct values back = values_of(neap_file_read(neap_file_open(ctx, path_of("x")), "x"));
    struct values expected = new_values((int64_t)ROWS * COLUMNS);
    for (int column = 0; column < COLUMNS; column++)
        for (int row = 0; row < ROWS; row++)
            expected.at[column * ROWS + row] = row * COLUMNS + column;
    EXPECT_SAME_BITS(back, expected);
}

TEST(saving, names_and_metadata_stay_text) {
    const char *awkward = "\"},\\\n\t\1 caf\xC3\xA9";
    neap_save_tensors(ctx, path_of("x"), (&(neap_named_tensor){awkward, VECTOR(ctx, NEAP_U8, 7)}),
                      1, .metadata = &(neap_metadata){awkward, awkward}, .metadata_count = 1);
    neap_file *file = neap_file_open(ctx, path_of("x"));
    EXPECT_VALUES(neap_file_read(file, awkward), 7);
    cr_expect_str_eq(neap_file_metadata(file, awkward), awkward);
}

static void save_named(neap_tensor x, const char *first, const char *second) {
    neap_named_tensor tensors[] = {{first, x}, {second, x}};
    neap_save_tensors(x.ctx, path_of("x"), tensors, 2);
}

static void save_note(neap_ctx *ctx, const char *key, const char *value) {
    neap_metadata item = {key, value};
    neap_save(neap_root(ctx), path_of("x"), .metadata = &item, .metadata_count = 1);
}

TEST(saving, names_and_metadata_that_cannot_be_stored_are_refused) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1);
    EXPECT_REFUSED(save_named(x, "a", "a"), ARGUMENT, "name a is already taken");
    EXPECT_REFUSED(save_named(x, "a", "__metadata__"), ARGUMENT, "__metadata__");
    EXPECT_REFUSED(save_named(x, "a", "caf\xE9"), ARGUMENT, "not UTF-8");
    EXPECT_REFUSED(save_named(x, "a", NULL), ARGUMENT, "tensor 1", "NULL");
    EXPECT_REFUSED(save_note(ctx, "k", "caf\xE9"), ARGUMENT, "not UTF-8");
    EXPECT_REFUSED(save_note(ctx, "k", NULL), ARGUMENT, "NULL");
    EXPECT_REFUSED(save_note(ctx, "format", "np"), ARGUMENT, "format");
    EXPECT_REFUSED(save_note(ctx, "neap.mine", "1"), ARGUMENT, "neap.mine");
    EXPECT_REFUSED(neap_save(neap_root(ctx), path_of("x"), .metadata_count = 1), ARGUMENT,
                   "metadata");
    neap_drop(x);
    EXPECT_REFUSED(save_named(x, "stale", "b"), HANDLE, "stale");
    cr_expect_eq(count_files(), 0);
}

TEST(saving, a_full_disk_leaves_the_old_file_whole) {
    neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(100000));
    const char *path = write_bytes("x", LITERAL("old"));
    struct rlimit limit;
    cr_assert(getrlimit(RLIMIT_FSIZE, &limit) == 0 && signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    cr_assert(setrlimit(RLIMIT_FSIZE, &(struct rlimit){200000, limit.rlim_max}) == 0);
    save_one(path, x);
    cr_assert(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    EXPECT_ERROR(ctx, NEAP_ERROR_FILE, path, "File too large");
    cr_expect(same_bytes(read_bytes(path), LITERAL("old")));
    cr_expect_eq(count_files(), 1);
}

static void die(int signal) {
    _exit(0);
}

TEST(saving, what_a_killed_save_leaves_is_removed_by_the_next) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 5);
    const char *path = write_bytes("x", LITERAL("old"));
    for (int i = 0; i < 3; i++) {
        pid_t child = fork();
        if (child == 0) {
            (void)signal(SIGXFSZ, die);
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){8, 8});
            save_one(path, x);
            _exit(1);
        }
        int status = 1;
        cr_assert(waitpid(child, &status, 0) == child && status == 0);
        cr_expect(same_bytes(read_bytes(path), LITERAL("old")) && count_files() == 2);
    }
    save_one(path, x);
    cr_expect_eq(count_files(), 1);
}

/* A trace keeps its partial file open until it ends. */
TEST(saving, the_partial_file_of_another_writer_is_left_alone) {
    neap_ctx *other = OPEN();
    neap_trace_begin(other, path_of("x"));
    EXPECT_VALUES(round_trip(VECTOR(ctx, NEAP_F32, 5)), 5);
    cr_expect_eq(count_files(), 2);
    cr_expect_eq(neap_trace_end(other), NEAP_OK);
    cr_expect(strstr(read_bytes(path_of("x")).at, "traceEvents") && count_files() == 1);
    close_context(other);
}

TEST(saving, a_parameter_that_is_not_finite_never_replaces_a_good_file) {
    neap_layer *layer = neap_linear(neap_root(ctx), "out", 1, 2);
    neap_assign(neap_weight(layer, "bias"), VECTOR(ctx, NEAP_F32, 0, INFINITY));
    const char *path = write_bytes("x", LITERAL("old"));
    EXPECT_REFUSED(neap_save(neap_root(ctx), path), NOT_FINITE, "element 1 of out.bias");
    cr_expect(same_bytes(read_bytes(path), LITERAL("old")));
    cr_expect_eq(count_files(), 1);
}

TEST(saving, replacing_a_file_keeps_its_links_and_permissions) {
    const char *real = write_bytes("real", LITERAL("old"));
    cr_assert(chmod(real, 0640) == 0 && symlink("real", path_of("link")) == 0);
    save_one(path_of("link"), VECTOR(ctx, NEAP_F32, 5));
    struct stat status;
    cr_expect(lstat(path_of("link"), &status) == 0 && S_ISLNK(status.st_mode));
    cr_expect(stat(real, &status) == 0 && (status.st_mode & 0777) == 0640);
    EXPECT_VALUES(neap_file_read(neap_file_open(ctx, real), "x"), 5);
}

TEST(saving, a_pipe_is_written_to_and_not_replaced) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 5);
    save_one(path_of("x"), x);
    int ends[2];
    cr_assert(pipe(ends) == 0);
    save_one(text("/dev/fd/%d", ends[1]), x);
    close(ends[1]);
    char bytes[512];
    ssize_t length = read(ends[0], bytes, sizeof bytes);
    close(ends[0]);
    cr_expect(same_bytes((struct bytes){bytes, (size_t)length}, read_bytes(path_of("x"))));
}

TEST(saving, a_path_can_be_checked_without_a_trace) {
    const char *old = write_bytes("old", LITERAL("old"));
    cr_expect_eq(neap_check_save_path(ctx, path_of("new")), NEAP_OK);
    cr_expect_eq(neap_check_save_path(ctx, old), NEAP_OK);
    cr_expect(same_bytes(read_bytes(old), LITERAL("old")));
    cr_expect_eq(count_files(), 1);
    EXPECT_REFUSED(neap_check_save_path(ctx, path_of("absent/new")), FILE, "absent/new", "No such");
    EXPECT_REFUSED(neap_check_save_path(ctx, path_of("old/new")), FILE, "Not a directory");
    EXPECT_REFUSED(neap_check_save_path(ctx, path_of("")), FILE, "is a directory");
    EXPECT_REFUSED(neap_check_save_path(ctx, path_of(text("%300s", "long"))), FILE, "too long");
    EXPECT_REFUSED(neap_check_save_path(ctx, ""), ARGUMENT, "empty");
    cr_assert(symlink("absent", path_of("link")) == 0);
    EXPECT_REFUSED(neap_check_save_path(ctx, path_of("link")), FILE, "leads nowhere");
}

TEST(saving, a_replaced_file_keeps_its_owner_and_its_group) {
    enum { NOBODY = 65534 };
    const char *path = write_bytes("file", LITERAL("old"));
    if (chown(path, NOBODY, NOBODY - 1) != 0)
        skip_test("only root can give a file away");
    cr_assert(chmod(path, S_IRUSR) == 0);
    neap_save_bytes(ctx, path, "new", 3);
    struct stat status;
    cr_assert(stat(path, &status) == 0 && same_bytes(read_bytes(path), LITERAL("new")));
    cr_expect(status.st_uid == NOBODY && status.st_gid == NOBODY - 1);
    cr_expect_eq(status.st_mode & ALLPERMS, S_IRUSR);
}

TEST(saving, a_link_can_be_replaced_in_place_of_the_file_that_it_leads_to) {
    const char *cached = write_bytes("cached", LITERAL("old"));
    cr_assert(symlink(cached, path_of("weights")) == 0 && symlink(cached, path_of("config")) == 0);
    neap_save(neap_root(ctx), path_of("weights"), .replace_link = true);
    neap_save_bytes(ctx, path_of("config"), "new", 3);
    cr_expect(same_bytes(read_bytes(cached), LITERAL("old")));
    cr_expect(same_bytes(read_bytes(path_of("config")), LITERAL("new")));
    cr_expect(neap_file_open(ctx, path_of("weights")));
}

TEST(saving, a_checkpoint_past_the_limit_on_values_is_refused_before_it_has_any_state) {
    if (heavy(false, true))
        skip_test("it takes a hundred thousand parameters");
    neap_ctx *own = OPEN();
    for (int i = 0; i < 110000; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        neap_parameter(neap_root(own), name, NEAP_SHAPE(1, 1, 1, 1, 1, 1, 1, 1), NEAP_CONSTANT(0));
    }
    cr_expect_eq(neap_check_checkpoint(neap_root(own), path_of("run")), NEAP_OK);
    neap_check_checkpoint(neap_root(own), path_of("run"), .optims = {neap_adam(neap_root(own))});
    EXPECT_ERROR(own, NEAP_ERROR_FILE, "values, and the limit is 5000000");
    cr_expect_eq(count_files(), 0);
    close_context(own);
}

TEST(saving, two_tensors_of_a_file_are_compared_to_their_last_element) {
    neap_tensor a = counting(ctx, NEAP_F32, NEAP_SHAPE(40000));
    const neap_named_tensor all[] = {{"a", a}, {"same", a}, {"other", neap_clamp(a, 0, 39998)}};
    neap_save_tensors(ctx, path_of("file"), all, LENGTH(all));
    neap_file *file = neap_file_open(ctx, path_of("file"));
    cr_expect(neap_file_equal(file, "a", "same") && !neap_file_equal(file, "a", "other"));
    EXPECT_REFUSED(neap_file_equal(file, "a", "absent"), FILE, "no tensor absent");
}
