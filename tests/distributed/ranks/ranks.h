/* A program for mpirun, whose every rank runs the named scenarios. Criterion forks, which MPI does
 * not survive, so it has checks of its own. NEAP_TEST_DEVICE names the device. */
#ifndef NEAP_TESTS_DISTRIBUTED_RANKS_RANKS_H
#define NEAP_TESTS_DISTRIBUTED_RANKS_RANKS_H

#include <math.h>
#include <neap.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

struct scenario {
    const char *name;
    void (*run)(neap_team *team);
};

#define SCENARIO(function) \
    { #function, function }

/* Each ends with a zeroed one. */
extern const struct scenario training_scenarios[], failure_scenarios[];

/* A failure is printed and counted, and the scenario goes on, so that the ranks stay in step. */
#define CHECK(condition, ...) check(condition, __FILE__, __LINE__, __VA_ARGS__)
void check(bool holds, const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* The context has the error, with the fragment in its message. Then it recovers. */
#define CHECK_ERROR(ctx, kind, fragment)                                                   \
    do {                                                                                   \
        CHECK(neap_error(ctx) == NEAP_ERROR_##kind && strstr(neap_message(ctx), fragment), \
              "wanted " #kind " with '%s', got %d: %s", fragment, neap_error(ctx),         \
              neap_message(ctx));                                                          \
        neap_recover(ctx);                                                                 \
    } while (false)

/* How a model is built and trained. Zeros give the plain way. */
struct recipe {
    int64_t batch, budget;
    int parts;
    neap_policy policy;
    double clip_norm;
    double last_gain; /* multiplies the input of the batch's last example */
    uint64_t seed;
    int threads;
    bool sparse, lazy_rows, tied, in_backward, captured, by_hand, batch_norm, has_no_spare;
};

enum mishap { NO_MISHAP, FAILS_FORWARD, FAILS_BACKWARD, NAN_GRADIENT, BAD_INDEX, OVER_BUDGET };

/* An embedding, a reversible stack with dropout, a GRU, and a decoding loop. Only example 0 is long
 * enough to reach the layer "late", and none reaches "spare". */
struct model {
    neap_ctx *ctx;
    struct recipe recipe;
    neap_optim *optim;
    neap_capture *capture;
    neap_op *tap; /* just after the embedding, and so late in backward */
    enum mishap mishap;
    int64_t first, count; /* the running part */
};

/* With a NULL team it trains alone, on whole batches. */
void model_open(struct model *model, neap_team *team, struct recipe recipe);
void model_close(struct model *model);
neap_layer *model_part(const struct model *model, const char *name);

/* Returns the batch's loss. */
double model_step(struct model *model);

enum { MOST_WEIGHTS = 2048 };

/* Parameters and state, end to end. */
struct weights {
    int count;
    float at[MOST_WEIGHTS];
};

struct weights weights_of(const neap_layer *layer);
bool same_bits(const struct weights *a, const struct weights *b);
double largest_difference(const struct weights *a, const struct weights *b);

/* A meeting. */
bool is_same_on_all_ranks(neap_ctx *ctx, const struct weights *weights);

#endif
