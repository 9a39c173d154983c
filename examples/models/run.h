/* What the larger examples share: their command line, the training step's report, and the end of a
 * run. Build one with this file's source:
 *
 *     cc -std=c11 unet.c run.c -lneap -lm -o
 * unet */
#ifndef RUN_H
#define RUN_H

#include <neap.h>

/* An example fills in its defaults, and start_run applies the command line. */
struct run {
    const char *about; /* for --help */
    const char *data, *device, *memory, *save;
    int64_t steps, batch, depth, width, seed, threads;
    double lr, budget_mib;
    bool check;

    /* These are start_run's to set. */
    neap_ctx *ctx;
    neap_dtype dtype; /* of the weights, and so of the floats in a batch: f64 with --check */
    int64_t steps_done;
    double recent_loss; /* summed since the last report */
};

/* An option, with the one place where its value goes. */
struct setting {
    const char *name, *help;
    const char **text;
    int64_t *count;
    double *real;
    bool *flag;
};

/* Reads the command line and opens the context. `extras` are the example's own options, up to one
 * without a name, or NULL. Exits after --help or a mistake. */
void start_run(struct run *run, int argc, char **argv, const struct setting *extras);

/* Takes a step, and now and then prints the mean loss. False, with no step taken, once --steps are
 * done or after an error. */
bool take_step(struct run *run, neap_optim *optim, neap_loss_function *loss, void *user);

/* For --check: compares the gradients of every weight with finite differences, and prints the
 * verdict. Any but "passed" becomes the context's error. */
void check_gradients(struct run *run, neap_loss_function *loss, void *user);

/* Saves the weights if asked, prints the memory used or the error, and closes the context. Returns
 * the exit status. */
int finish_run(struct run *run);

#endif
