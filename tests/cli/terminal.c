/* How a run shows its progress, on a terminal and off it. */
#include "tests/support/run.h"

FOLDER_SUITE(terminal);

TEST(terminal, the_bar_shows_loss_speed_memory_and_time_left) {
    const char *screen = run_on_terminal(TINY, 100).out;
    static const char *const fragments[] = {"\rstep 3/3  #####", "loss 5.", "tokens/s",
                                            "iB\033[K",          "s left",  "validation loss"};
    for (int i = 0; i < LENGTH(fragments); i++)
        EXPECT_HAS(screen, fragments[i]);
}

TEST(terminal, the_bar_never_reaches_the_last_column) {
    const int widths[] = {5, 20, 40, 64, 80, 300};
    for (int i = 0; i < LENGTH(widths); i++) {
        const char *screen = run_on_terminal(TINY, widths[i]).out;
        int bars = 0;
        for (const char *bar = strstr(screen, "\rstep"); bar;
             bar = strstr(bar + 1, "\rstep"), bars++)
            cr_expect_lt((int)strcspn(bar + 1, "\033"), widths[i]);
        cr_expect_geq(bars, 2);
    }
}

TEST(terminal, a_file_or_a_dumb_terminal_gets_a_few_plain_lines) {
    const char *log = output_of(TINY "--steps 50");
    EXPECT_HAS(log, "step 50/50  loss");
    cr_expect_lt(count_lines(log), 20);
    cr_expect_null(strpbrk(log, "\r\033"));
    const char *screen = run_on_terminal("TERM=dumb; " TINY, 80).out;
    EXPECT_HAS(screen, "step 3/3  loss");
    cr_expect_null(strchr(screen, '\033'));
}

TEST(terminal, json_has_no_bar) {
    const char *screen = run_on_terminal(TINY "--json", 80).out;
    cr_expect_eq(count_lines(screen), 4);
    cr_expect_null(strchr(screen, '\033'));
}
