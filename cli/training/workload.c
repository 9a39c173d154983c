/* Sets a workload up as the settings say. */
#include "training/workload.h"

#include "training/fine_tuning.h"
#include "training/optimizer.h"

int64_t steps_over_examples(const struct settings *settings, int64_t count) {
    return is_given(settings, &settings->steps)
               ? settings->steps
               : settings->epochs * ((count + settings->batch - 1) / settings->batch);
}

int set_up(neap_ctx *ctx, const struct settings *settings, struct recipe recipe,
           struct workload *workload) {
    static const neap_policy policies[] = {[MEMORY_AUTO] = NEAP_POLICY_AUTO,
                                           [MEMORY_STORE] = NEAP_POLICY_STORE,
                                           [MEMORY_RECOMPUTE] = NEAP_POLICY_RECOMPUTE,
                                           [MEMORY_REVERSE] = NEAP_POLICY_REVERSE};
    *workload = recipe.build(ctx, settings, recipe.data);
    workload->ctx = ctx;
    if (!workload->task)
        return 0;
    neap_layer *model = workload->task->model;
    neap_set_policy(model, policies[settings->memory]);
    int status = load_weights(workload, settings);
    if (status == 0 && workload->steps > 0) {
        status = choose_trainable(model, settings);
        neap_optim_options options = optimizer_options(settings, workload->steps);
        options.update_in_backward &= !workload->has_parts; /* whose gradients must add up first */
        workload->optim = neap_optim_with(model, &options);
    }
    workload->run =
        neap_run_open(workload->task, workload->optim, .steps = workload->steps,
                      .micro_batches = settings->accumulate, .capture = settings->capture);
    return status;
}
