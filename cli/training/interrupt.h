/* Turns Ctrl-C and the other signals that end a run into requests to stop after the step. */
#ifndef NEAP_CLI_TRAINING_INTERRUPT_H
#define NEAP_CLI_TRAINING_INTERRUPT_H

enum { STOP_SIGNAL_COUNT = 7 };

/* SIGPIPE stands for an output that cannot be written. */
extern const struct stop_signal {
    int number;
    const char *name;
} stop_signals[STOP_SIGNAL_COUNT];

/* From now on the first of them is only noted, and a second Ctrl-C ends the process at once. */
void defer_interrupts(void);

/* The one that has come, or 0. */
int stop_signal(void);

const char *signal_name(int number);

/* The exit status of a run that a signal stopped. */
int signal_status(int number);

/* Given such a status, dies of that signal, so that a calling shell stops too. */
void die_if_signalled(int status);

#endif
