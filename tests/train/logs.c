/* Logs, by their pages. tests/torch has TensorBoard read the event files. */
#include "tests/support/folder.h"

#include <unistd.h>

FOLDER_SUITE(logs);

static const char *page(void) {
    struct bytes file = read_bytes(path_of(NEAP_LOGGER_PAGE_NAME));
    char *html = scratch(file.length + 1);
    html[file.length] = '\0';
    return memcpy(html, file.at, file.length);
}

static int count_in_page(const char *fragment) {
    int count = 0;
    for (const char *at = page(); (at = strstr(at, fragment)); at++)
        count++;
    return count;
}

/* A process that logs the step's own number. */
static void log_steps(int64_t after, int64_t last, bool overwrite) {
    neap_ctx *ctx = OPEN();
    neap_logger *log =
        neap_logger_open(ctx, path_of("."), .after_step = after, .overwrite = overwrite);
    for (int64_t step = after + 1; step <= last; step++)
        neap_logger_value(log, "x", step, (double)step);
    close_context(ctx);
}

TEST(logs, a_resumed_one_keeps_the_earlier_points_and_drops_the_later) {
    log_steps(0, 6, false);
    const char *whole = page();
    cr_expect(count_in_page("<circle") == 6 && count_in_page("refresh") == 0);
    log_steps(0, 9, true);
    log_steps(2, 4, false);
    cr_expect_eq(count_in_page("<circle"), 4);
    log_steps(4, 6, false);
    cr_expect_str_eq(page(), whole);
    log_steps(0, 1, true);
    cr_expect(count_files() == 2 && count_in_page("<circle") == 1);
}

TEST(logs, a_file_that_was_cut_anywhere_gives_its_whole_records) {
    log_steps(0, 3, false);
    const char *first = "events.out.tfevents.neap.000001";
    struct bytes file = read_bytes(path_of(first));
    int points = 0;
    for (size_t length = 0; length <= file.length; length += length + 7 < file.length ? 7 : 1) {
        write_bytes(first, (struct bytes){file.at, length});
        log_steps(3, 3, false);
        cr_assert(unlink(path_of("events.out.tfevents.neap.000002")) == 0);
        cr_expect_geq(count_in_page("<circle"), points);
        points = count_in_page("<circle");
        cr_expect_eq(points == 3, length == file.length);
    }
}

TEST(logs, the_page_of_a_long_run_stays_small) {
    log_steps(0, 20000, false);
    cr_expect(strlen(page()) < 12000 && count_in_page(" 20000</span>") == 1);
}

TEST(logs, users_text_stays_text_and_any_value_can_be_drawn) {
    const neap_metadata option = {"<k>", "</td><script>\xff&lt;"};
    neap_logger *log = neap_logger_open(ctx, path_of("."), .title = "</title><i>",
                                        .options = &option, .option_count = 1);
    const double values[] = {NAN, 3e38, -3e38, INFINITY, 0, 1e-44};
    for (int i = 0; i < LENGTH(values); i++) {
        neap_logger_value(log, "<u>/<s>", i, values[i]);
        neap_logger_value(log, text("alone %d", i), INT64_MAX, values[i]);
    }
    cr_expect_eq(neap_logger_flush(log), NEAP_OK);
    const char *const absent[] = {"<k>", "<script", "<i>", "<u>", "<s>", "&lt;", "\xff", "nan"};
    for (int i = 0; i < LENGTH(absent); i++)
        cr_expect_eq(count_in_page(absent[i]), 0, "%s", absent[i]);
    cr_expect(count_in_page("&#60;script&#62;") == 1 && count_in_page("<circle") == 8);
}

TEST(logs, other_work_and_senseless_points_are_refused) {
    write_bytes(NEAP_LOGGER_PAGE_NAME, LITERAL("my site"));
    EXPECT_REFUSED(neap_logger_open(ctx, path_of(".")), FILE, "already holds an index.html");
    cr_expect_str_eq(page(), "my site");
    neap_logger *log = neap_logger_open(ctx, path_of("."), .overwrite = true);
    EXPECT_REFUSED(neap_logger_open(ctx, path_of(".")), FILE, "already holds a log");
    EXPECT_REFUSED(neap_logger_open(ctx, path_of("no/folder")), FILE, "no/folder");
    EXPECT_REFUSED(neap_logger_open(ctx, path_of("."), .option_count = 1), ARGUMENT, ".options");
    EXPECT_REFUSED(neap_logger_value(log, "a\n", 1, 1), ARGUMENT, "printable");
    EXPECT_REFUSED(neap_logger_value(log, text("%0101d", 0), 1, 1), ARGUMENT, "1 to 100");
    EXPECT_REFUSED(neap_logger_value(log, "a", -1, 1), ARGUMENT, "step");
    for (int i = 0; i < NEAP_MAX_CURVES; i++)
        neap_logger_value(log, text("%0100d", i), 1, 1);
    EXPECT_REFUSED(neap_logger_value(log, "more", 1, 1), ARGUMENT, "at most 64");
}
