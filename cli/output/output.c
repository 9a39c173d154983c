/* Writes messages and figures for people. */
#include "output/output.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <math.h>
#include <neap.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MESSAGE_BYTES = 2048, MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };

static bool muted;
static char failure_text[MESSAGE_BYTES];

void prepare_output(void) {
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    /* The next file to be opened would take a closed stream's number, and get its output. A
     * read-only stand-in keeps the number, and still fails every write. */
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            (void)open("/dev/null", O_RDONLY);
    (void)setvbuf(stderr, NULL, _IOLBF, 0);
    /* Only to learn whether the terminal draws UTF-8. Numbers keep their decimal point. */
    (void)setlocale(LC_CTYPE, "");
}

/* Standard error stays open, for whatever else has something to say there. */
void mute_output(void) {
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (nowhere >= 0) {
        (void)dup2(nowhere, STDOUT_FILENO);
        (void)close(nowhere);
    }
    muted = true;
}

bool is_muted(void) {
    return muted;
}

const char *first_failure(void) {
    return failure_text;
}

/* Messages quote files and arguments, which may hold anything. */
__attribute__((format(printf, 2, 0))) static void say(const char *kind, const char *format,
                                                      va_list values) {
    char text[MESSAGE_BYTES];
    (void)vsnprintf(text, sizeof text, format, values);
    if (kind[0] == '\0' && failure_text[0] == '\0')
        memcpy(failure_text, text, sizeof text);
    if (muted)
        return;
    (void)fprintf(stderr, "neap: %s", kind);
    neap_print_text(stderr, text, strlen(text));
    (void)fputc('\n', stderr);
}

int failure(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("", format, values);
    va_end(values);
    return STATUS_FAILURE;
}

int misuse(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("", format, values);
    va_end(values);
    return STATUS_MISUSE;
}

void warning(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("warning: ", format, values);
    va_end(values);
}

int flush_output(void) {
    if (fflush(stdout) == 0 && !ferror(stdout))
        return 0;
    return failure("cannot write to standard output: %s", strerror(errno));
}

/* `units` ends with NULL. */
static struct figure scaled_figure(double value, double base, const char *const *units) {
    int unit = 0;
    for (; value >= base - 0.5 && units[unit + 1]; unit++)
        value /= base;
    struct figure figure;
    (void)snprintf(figure.text, sizeof figure.text, "%.*f%s", unit > 0 && value < 99.95, value,
                   units[unit]);
    return figure;
}

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

struct figure bytes_figure(double bytes) {
    static const char *const units[] = {" bytes", " KiB", " MiB", " GiB",
                                        " TiB",   " PiB", " EiB", NULL};
    return scaled_figure(bytes, 1024, units);
}

struct figure count_figure(double count) {
    static const char *const units[] = {"", "k", "M", "G", "T", "P", "E", NULL};
    return scaled_figure(count, 1000, units);
}

struct figure duration_figure(double seconds) {
    struct figure figure;
    long long whole = llround(seconds);
    if (whole < MINUTE)
        (void)snprintf(figure.text, sizeof figure.text, "%llds", whole);
    else if (whole < HOUR)
        (void)snprintf(figure.text, sizeof figure.text, "%lldm %02llds", whole / MINUTE,
                       whole % MINUTE);
    else if (whole < DAY)
        (void)snprintf(figure.text, sizeof figure.text, "%lldh %02lldm", whole / HOUR,
                       whole % HOUR / MINUTE);
    else
        (void)snprintf(figure.text, sizeof figure.text, "%lldd %02lldh", whole / DAY,
                       whole % DAY / HOUR);
    return figure;
}
