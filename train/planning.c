/* Plans for training steps. */
#include "budget/planner.h"
#include "optim/optim.h"

struct update {
    neap_optim *optim;
    neap_loss_function *loss;
    neap_work *afterwards;
    void *user;
};

static void run_update(void *user) {
    const struct update *update = user;
    neap_optim *optim = update->optim;
    for (int i = 0; i < optim->options.accumulate && is_healthy(optim->ctx); i++)
        neap_train_step(optim, update->loss, update->user);
}

static void run_afterwards(void *user) {
    const struct update *update = user;
    if (update->afterwards)
        update->afterwards(update->user);
}

const neap_plan *neap_plan_step_with(neap_optim *optim, neap_loss_function *loss, void *user,
                                     const neap_plan_options *given) {
    neap_plan_options options;
    if (!optim || !planner_read_options(optim->ctx, given, &options))
        return NULL;
    struct update update = {optim, loss, options.afterwards, user};
    return planner_plan(&(struct planned_work){optim->ctx, run_update, run_afterwards, &update, 0},
                        &options);
}
