/* A list of optimizers, for what must hold with every one. */
#ifndef NEAP_TESTS_OPTIM_METHODS_H
#define NEAP_TESTS_OPTIM_METHODS_H

#include "tests/support/support.h"

enum { METHOD_COUNT = 7 };

/* Every method and every format of state, each with decay and a schedule. */
static inline neap_optim_options method_at(int index) {
    static const struct {
        neap_method method;
        neap_state_format state;
        double momentum;
    } rows[METHOD_COUNT] = {
        {NEAP_ADAMW, NEAP_STATE_INT8, 0},   {NEAP_ADAFACTOR, NEAP_STATE_F32, 0},
        {NEAP_ADAM, NEAP_STATE_F32, 0},     {NEAP_SGD, NEAP_STATE_F32, 0},
        {NEAP_SGD, NEAP_STATE_INT8, 0.9},   {NEAP_RMSPROP, NEAP_STATE_BF16, 0.5},
        {NEAP_RMSPROP, NEAP_STATE_INT8, 0},
    };
    neap_optim_options options;
    neap_optim_defaults(&options, sizeof options, rows[index].method);
    options.state = rows[index].state;
    options.momentum = rows[index].momentum;
    options.lr = 0.05;
    options.weight_decay = 0.1;
    options.warmup_steps = 1;
    options.cosine_steps = 5;
    return options;
}

/* The optimizer's whole state, end to end. */
static inline struct values state_of(const neap_optim *optim) {
    int count = neap_list_optim_state(optim, NULL, 0);
    neap_tensor *state = scratch((size_t)count * sizeof *state);
    neap_list_optim_state(optim, state, count);
    struct values all = new_values(0);
    for (int i = 0; i < count; i++) {
        if (!neap_is_none(state[i])) {
            all = join_values(all, values_of(state[i]));
            neap_drop(state[i]);
        }
    }
    return all;
}

#endif
