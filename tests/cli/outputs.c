/* What --save and --trace may replace, and what saving takes of the host. */
#include "tests/support/run.h"

#include <sys/resource.h>

FOLDER_SUITE(outputs);

TEST(outputs, replace_nothing_unless_they_are_told_to) {
    output_of(TINY "--save model && cp model kept && echo mine >notes && : >empty");
    static const char *const lines[] = {"--save model",  "--init model --save model",
                                        "--trace model", "--save notes",
                                        "--trace notes", "--resume kept --save model"};
    for (int i = 0; i < LENGTH(lines); i++)
        EXPECT_EXIT(1, text(TINY "%s", lines[i]), "already exists", "--overwrite");
    cr_expect(same_files("model", "kept"));
    cr_expect_str_eq(read_bytes(path_of("notes")).at, "mine\n");
    output_of(TINY "--save notes --overwrite && " TINY "--save empty && " TINY "--save /dev/null");
    cr_expect(same_files("notes", "kept") && same_files("empty", "kept"));
}

TEST(outputs, never_replace_the_data_even_on_standard_input) {
    EXPECT_EXIT(2, TINY "--data - --overwrite --save text <text", "--save would overwrite text");
    EXPECT_EXIT(2, TINY "--data - --overwrite --trace text <text", "--trace would overwrite text");
}

TEST(outputs, a_link_to_the_starting_weights_is_replaced_and_any_other_is_followed) {
    output_of(TINY "--save cached && cp cached kept && ln -s cached link && ln -s cached latest");
    output_of(TINY "--init link --save link --overwrite && test ! -L link");
    cr_expect(same_files("cached", "kept") && !same_files("link", "kept"));
    output_of(TINY "--resume latest --steps 4 && test -L latest");
    cr_expect_eq(neap_checkpoint_step(neap_file_open(ctx, path_of("cached"))), 4);
}

#define DEEP \
    TRAIN "--depth 3000 --width 4 --heads 1 --context 2 --batch 1 --steps 1 --val-fraction 0 "

TEST(outputs, a_deep_model_is_saved_under_a_limit_on_addresses_and_in_little_memory) {
    if (heavy(false, true))
        skip_test("sanitizers need more addresses and memory");
    struct rusage unsaved, saved;
    output_of(DEEP);
    getrusage(RUSAGE_CHILDREN, &unsaved);
    output_of("ulimit -v 6000000; " DEEP "--save model");
    getrusage(RUSAGE_CHILDREN, &saved);
    cr_expect_lt(saved.ru_maxrss, unsaved.ru_maxrss * 13 / 10);
}

TEST(outputs, a_log_changes_no_bit_replaces_no_other_and_cannot_stop_the_run) {
    output_of(TINY "--save plain");
    output_of(TINY "--save logged --log logs");
    cr_expect(same_files("logged", "plain"));
    const char *page = output_of("cat logs/index.html");
    EXPECT_HAS(page, "memory plan");
    EXPECT_HAS(page, "<td>data</td><td>text</td>");
    EXPECT_EXIT(1, TINY "--log logs", "--log logs", "already holds a log");
    EXPECT_EXIT(1, TINY "--log text", "--log text");
    EXPECT_EXIT(2, TINY "--log same --save same", "another output");
    EXPECT_EXIT(2, "neap plan lm --log logs", "--log needs a real run");
    struct outcome full = run("ulimit -f 16; " TINY "--steps 200 --log logs --overwrite");
    cr_expect_eq(full.status, 0, "%s", full.err);
    EXPECT_HAS(full.err, "the run goes on without it");
}
