/* An exponential moving average (EMA) of a model's weights, which often scores better than the
 * weights of the last step.
 *
 *     neap_layer *average = neap_moving_average(neap_root(ctx), "average", net, .decay = 0.99);
 *     while (..) {
 *         neap_train_step(adam, loss, &task);
 *         neap_update_average(average);
 *     }
 *     neap_swap_average(average);
 *
 * Now `net` has the averaged weights, to evaluate or to save. */
#ifndef NEAP_AVERAGE_H
#define NEAP_AVERAGE_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

typedef struct neap_moving_average_options {
    size_t size;
    double decay; /* from 0 to 1: how much a step's weights count, against those of the next */
} neap_moving_average_options;
#define NEAP_MOVING_AVERAGE_OPTIONS(...) \
    NEAP_OPTIONS_(neap_moving_average_options, .decay = 0.999, __VA_ARGS__)
NEAP_API void neap_moving_average_defaults(neap_moving_average_options *options, size_t size);

/* neap_moving_average(parent, name, model, options...): a layer outside the model whose state is a
 * copy of each parameter that the model now has, under the same name. It is saved and loaded like
 * any other layer, with its count of updates. The model's own state is not averaged. */
#define neap_moving_average(...) \
    NEAP_CALL3_(neap_moving_average_with, NEAP_MOVING_AVERAGE_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_moving_average_with(neap_layer *parent, const char *name,
                                              neap_layer *model,
                                              const neap_moving_average_options *options);

/* Adds the model's present weights to the average. The initial ones never count: the first update
 * is a copy, and with a decay of 1 the average is the plain mean of all updates. */
NEAP_API neap_status neap_update_average(neap_layer *average);

/* Exchanges the values of the model's parameters and of their averages. A second call puts them
 * back, and must come before another update. */
NEAP_API neap_status neap_swap_average(neap_layer *average);

NEAP_END_DECLARATIONS
#endif
