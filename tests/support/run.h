/* Runs the built command as a user would: through a shell, in the test's folder. */
#ifndef NEAP_TESTS_SUPPORT_RUN_H
#define NEAP_TESTS_SUPPORT_RUN_H

#include "tests/support/folder.h"

#include <sys/types.h>

/* A model that trains in milliseconds, on the file "text". Later options override these. */
#define TINY_SIZES " --depth 2 --width 16 --heads 2 --context 8 "
#define TRAIN "neap train lm --data text --batch 4 --steps 3 --threads 1 "
#define TINY TRAIN TINY_SIZES

struct outcome {
    const char *line;
    int status;
    const char *out, *err; /* scratch */
};

/* `neap` in the line is the command, and "text" holds 2,000 bytes of a repeated sentence. */
struct outcome run(const char *line);

/* The same with standard output on a terminal of that width. */
struct outcome run_on_terminal(const char *line, int columns);

struct process {
    pid_t id;
    FILE *out;
};

/* Starts the command with these arguments, and leaves it running. */
struct process launch(const char *arguments);

/* Of its standard output, as scratch. There must be one. */
const char *next_line(struct process process);

/* Waits for its end, and returns the signal that it died of, or 0. */
int fatal_signal(struct process process);

/* Standard output, of a line that must succeed. */
const char *output_of(const char *line);

/* The line exits with `status`, prints nothing, and has each fragment in one line of error. */
#define EXPECT_EXIT(status, line, ...) \
    expect_exit(run(line), status, (const char *const[]){__VA_ARGS__, NULL})
void expect_exit(struct outcome outcome, int status, const char *const *fragments);

#define EXPECT_HAS(text, fragment) \
    cr_expect(strstr(text, fragment), "no '%s' in: %s", fragment, text)

/* The values of a JSON field, from every line that has it. */
struct values field(const char *json, const char *name);

int count_lines(const char *text);

#endif
