/* Logs: a run's curves, as TensorBoard's event files and as one HTML page that needs nothing else.
 *
 *     neap_logger *log = neap_logger_open(ctx, "logs", .after_step = neap_step(ctx));
 *     while (neap_next_step(run))
 *         neap_logger_step(log, adam, 0);
 *     neap_logger_score(log, neap_step(ctx), neap_evaluate(run));
 *
 * A log takes the same few bytes of the host's memory however long the run is, and none of the
 * arena. In a team, open it on one rank. */
#ifndef NEAP_LOGGER_H
#define NEAP_LOGGER_H

#include "train.h"

NEAP_BEGIN_DECLARATIONS

#define NEAP_LOGGER_PAGE_NAME "index.html"
#define NEAP_MAX_CURVES 64
#define NEAP_MAX_CURVE_NAME 100 /* bytes */

typedef struct neap_logger neap_logger;

typedef struct neap_logger_options {
    size_t size;
    /* A resumed run's step. The folder's curves go on from there, without what came later. */
    int64_t after_step;
    bool overwrite; /* lets a run from step 0 replace the folder's log */
    /* For the page, which copies them. Each may be NULL. */
    const char *title;
    const neap_metadata *options;
    int64_t option_count;
    const neap_plan *plan;
} neap_logger_options;
#define NEAP_LOGGER_OPTIONS(...) NEAP_OPTIONS_(neap_logger_options, __VA_ARGS__)
NEAP_API void neap_logger_defaults(neap_logger_options *options, size_t size);

/* neap_logger_open(ctx, folder, options...) makes the folder if need be. The context owns the log,
 * and brings its page up to date on closing. NULL on failure, which every call takes. */
#define neap_logger_open(...) NEAP_CALL2_(neap_logger_open_with, NEAP_LOGGER_OPTIONS, __VA_ARGS__, )
NEAP_API neap_logger *neap_logger_open_with(neap_ctx *ctx, const char *folder,
                                            const neap_logger_options *options);

/* Adds a point, as an f32. It is in the event file at once, and on the page within two seconds if
 * points keep coming. A name is printable ASCII, and names that agree up to a slash share a chart.
 * The page passes over a value that is not finite, or whose step is not past its curve's last. */
NEAP_API neap_status neap_logger_value(neap_logger *log, const char *name, int64_t step,
                                       double value);

/* Adds the last update's loss/training, rate and gradient_norm, and the peaks so far as
 * memory_mib/arena and memory_mib/working. Unless they are 0, its seconds go in step_ms. */
NEAP_API neap_status neap_logger_step(neap_logger *log, const neap_optim *optim, double seconds);

/* Adds loss/validation and accuracy/validation, unless the score's count is 0. */
NEAP_API neap_status neap_logger_score(neap_logger *log, int64_t step, neap_score score);

/* Brings the page up to date now. */
NEAP_API neap_status neap_logger_flush(neap_logger *log);

NEAP_END_DECLARATIONS
#endif
