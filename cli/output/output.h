/* Messages, exit statuses and the health of standard output. */
#ifndef NEAP_CLI_OUTPUT_OUTPUT_H
#define NEAP_CLI_OUTPUT_OUTPUT_H

#include <stdbool.h>

#define PRINTF_STYLE __attribute__((format(printf, 1, 2)))

enum { STATUS_FAILURE = 1, STATUS_MISUSE = 2 };

/* Call first. Makes trouble with output into failed writes, in place of signals or lost files. */
void prepare_output(void);

/* From now on nothing is printed, for a rank that leaves that to another. */
void mute_output(void);
bool is_muted(void);

/* The text of the first failure or misuse, or "". */
const char *first_failure(void);

/* Each prints a line on standard error. The first two return their exit status. */
int failure(const char *format, ...) PRINTF_STYLE;
int misuse(const char *format, ...) PRINTF_STYLE;
void warning(const char *format, ...) PRINTF_STYLE;

/* Returns the exit status, having said what is wrong if any write so far has failed. */
int flush_output(void);

double seconds_now(void); /* on a monotonic clock */

struct figure {
    char text[32];
};

struct figure bytes_figure(double bytes);      /* "1.5 GiB" */
struct figure count_figure(double count);      /* "9.6M" */
struct figure duration_figure(double seconds); /* "3m 05s" */

#endif
