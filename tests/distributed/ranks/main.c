/* usage: ranks SCENARIO...
 *
 * "training" and "failures" stand for all of that kind. Rank 0 prints the name of each that ran. */
#include "tests/distributed/ranks/ranks.h"

#include <stdarg.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer's, and NULL without it */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

static int failed_checks, own_rank;
static const char *running;

void check(bool holds, const char *file, int line, const char *format, ...) {
    if (holds)
        return;
    char text[2048];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text, sizeof text, format, values);
    va_end(values);
    (void)fprintf(stderr, "%s:%d: %s, on rank %d: %s\n", file, line, running, own_rank, text);
    failed_checks++;
}

static int run_matching(neap_team *team, const char *wanted, const char *kind,
                        const struct scenario *scenario) {
    int count = 0;
    for (; scenario->name; scenario++) {
        if (strcmp(wanted, kind) != 0 && strcmp(wanted, scenario->name) != 0)
            continue;
        running = scenario->name;
        scenario->run(team);
        if (own_rank == 0)
            printf("%s\n", running);
        count++;
    }
    return count;
}

int main(int argc, char **argv) {
    neap_team *team = neap_join();
    own_rank = neap_team_rank(team);
    running = "joining";
    CHECK(neap_team_size(team) > 1, "there is no team: %s", neap_team_message(team));
    for (int i = 1; i < argc && neap_team_size(team) > 1; i++) {
        int count = run_matching(team, argv[i], "training", training_scenarios);
        count += run_matching(team, argv[i], "failures", failure_scenarios);
        CHECK(count > 0, "there is no scenario %s", argv[i]);
    }
    if (__lsan_do_recoverable_leak_check)
        CHECK(__lsan_do_recoverable_leak_check() == 0, "memory has leaked");
    neap_leave(team);
    return failed_checks > 0;
}
