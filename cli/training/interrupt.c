/* Notes signals. A handler may run on any thread, and so touches only atomics. */
#include "training/interrupt.h"

#include "output/output.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* timeout and its kin send one signal twice: to the process, and to its group. */
enum { ECHO_MS = 50, SIGNALLED_STATUS = 128 };

/* Slurm and other schedulers warn of a job's end with SIGUSR1, SIGUSR2 or SIGXCPU. */
const struct stop_signal stop_signals[STOP_SIGNAL_COUNT] = {
    {SIGINT, "SIGINT"},   {SIGTERM, "SIGTERM"}, {SIGHUP, "SIGHUP"},  {SIGUSR1, "SIGUSR1"},
    {SIGUSR2, "SIGUSR2"}, {SIGXCPU, "SIGXCPU"}, {SIGPIPE, "SIGPIPE"}};

static atomic_int first_signal;
static atomic_llong first_ms;

static void die_of(int number) {
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

static void note_signal(int number) {
    static const char notice[] = "\nneap: finishing the step to save it; Ctrl-C ends at once\n";
    int old_errno = errno;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long ms = now.tv_sec * 1000LL + now.tv_nsec / 1000000, first = 0;
    if (atomic_compare_exchange_strong(&first_ms, &first, ms)) {
        first_signal = number;
        if (isatty(STDERR_FILENO))
            (void)!write(STDERR_FILENO, notice, sizeof notice - 1);
    } else if (number == SIGINT && ms - first >= ECHO_MS) {
        die_of(SIGINT);
    }
    errno = old_errno;
}

void defer_interrupts(void) {
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < STOP_SIGNAL_COUNT; i++) {
        int number = stop_signals[i].number;
        struct sigaction old;
        /* A run under nohup is meant to go on. */
        if (sigaction(number, NULL, &old) == 0 && (old.sa_handler != SIG_IGN || number == SIGINT))
            sigaction(number, &action, NULL);
    }
}

int stop_signal(void) {
    return first_signal;
}

const char *signal_name(int number) {
    int i = 0;
    while (i < STOP_SIGNAL_COUNT - 1 && stop_signals[i].number != number)
        i++;
    return stop_signals[i].name;
}

int signal_status(int number) {
    return number == SIGPIPE ? STATUS_FAILURE : SIGNALLED_STATUS + number;
}

void die_if_signalled(int status) {
    if (status <= SIGNALLED_STATUS)
        return;
    (void)fflush(stdout);
    die_of(status - SIGNALLED_STATUS);
}
