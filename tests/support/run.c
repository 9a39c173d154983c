/* Starts the command, and collects what it printed. */
#include "tests/support/run.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEXT_BYTES = 2000, LINE_BYTES = 1024, SCREEN_BYTES = 1 << 16 };

static void write_text(void) {
    static const char sentence[] = "the quick brown fox jumps over a lazy dog\n";
    char bytes[TEXT_BYTES];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = sentence[i % (sizeof sentence - 1)];
    write_bytes("text", (struct bytes){bytes, sizeof bytes});
}

static pid_t start(const char *line, const char *out) {
    if (access(path_of("text"), F_OK) != 0)
        write_text();
    const char *script =
        text("neap() { \"$0\" \"$@\"; }; cd \"$1\" && { %s\n} >\"$2\" 2>err", line);
    const char *arguments[] = {"sh", "-c", script, COMMAND_PATH, path_of(""), out, NULL};
    pid_t child = 0;
    cr_assert(posix_spawnp(&child, "sh", NULL, NULL, (char **)arguments, environ) == 0);
    return child;
}

static struct outcome finish(const char *line, pid_t child) {
    int status = 0;
    cr_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return (struct outcome){line, WEXITSTATUS(status), NULL, read_bytes(path_of("err")).at};
}

struct outcome run(const char *line) {
    struct outcome outcome = finish(line, start(line, "out"));
    outcome.out = read_bytes(path_of("out")).at;
    return outcome;
}

struct outcome run_on_terminal(const char *line, int columns) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0)
        skip_test("this system has no pseudo-terminals");
    struct winsize size = {.ws_row = 24, .ws_col = (unsigned short)columns};
    cr_assert(grantpt(terminal) == 0 && unlockpt(terminal) == 0);
    cr_assert(ioctl(terminal, TIOCSWINSZ, &size) == 0);
    pid_t child = start(text("export TERM=xterm LC_ALL=C; %s", line), ptsname(terminal));
    char *screen = scratch(SCREEN_BYTES + 1);
    size_t length = 0;
    for (ssize_t got; (got = read(terminal, screen + length, SCREEN_BYTES - length)) > 0;)
        length += (size_t)got;
    close(terminal);
    struct outcome outcome = finish(line, child);
    outcome.out = screen;
    return outcome;
}

struct process launch(const char *arguments) {
    int ends[2];
    cr_assert(pipe(ends) == 0 && fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0);
    pid_t child = start(text("exec \"$0\" %s", arguments), text("/dev/fd/%d", ends[1]));
    close(ends[1]);
    return (struct process){child, fdopen(ends[0], "r")};
}

const char *next_line(struct process process) {
    char line[LINE_BYTES];
    cr_assert(fgets(line, sizeof line, process.out), "%s", read_bytes(path_of("err")).at);
    return text("%s", line);
}

int fatal_signal(struct process process) {
    int status = 0;
    cr_assert(waitpid(process.id, &status, 0) == process.id && fclose(process.out) == 0);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

const char *output_of(const char *line) {
    struct outcome outcome = run(line);
    cr_assert_eq(outcome.status, 0, "%s: exit %d: %s", line, outcome.status, outcome.err);
    return outcome.out;
}

void expect_exit(struct outcome outcome, int status, const char *const *fragments) {
    cr_expect_eq(outcome.status, status, "%s: exit %d: %s", outcome.line, outcome.status,
                 outcome.err);
    cr_expect_str_empty(outcome.out, "%s printed: %s", outcome.line, outcome.out);
    cr_expect_eq(count_lines(outcome.err), 1, "%s: %s", outcome.line, outcome.err);
    for (; *fragments; fragments++)
        EXPECT_HAS(outcome.err, *fragments);
}

struct values field(const char *json, const char *name) {
    const char *key = text("\"%s\": ", name);
    struct values values = new_values(count_lines(json) + 1);
    values.count = 0;
    for (const char *at = strstr(json, key); at; at = strstr(at + 1, key))
        values.at[values.count++] = strtod(at + strlen(key), NULL);
    return values;
}

int count_lines(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}
