/* Loans come back without a lock, so the sanitizer should see them do so. */
#include "tests/threads/loans.h"

#include <neap.h>
#include <pthread.h>
#include <sched.h>

enum { BORROWERS = 2, LOANS = 100 };

struct borrower {
    pthread_t thread;
    struct DLManagedTensorVersioned *loans[LOANS]; /* each holds its own index */
    int right;
};

static void *read_and_return(void *user) {
    struct borrower *borrower = user;
    neap_ctx *ctx = neap_open(.device = "reference");
    for (int i = 0; i < LOANS; i++) {
        neap_tensor x = neap_from_dlpack(ctx, borrower->loans[i]);
        double value;
        borrower->right += neap_item(x, &value) == NEAP_OK && value == i;
        neap_drop(x);
    }
    neap_close(ctx);
    return NULL;
}

static void lend(neap_ctx *lender, struct borrower *borrower) {
    for (int i = 0; i < LOANS; i++) {
        neap_tensor x = neap_scalar(lender, NEAP_F64, i);
        borrower->loans[i] = neap_to_dlpack(x);
        neap_drop(x);
    }
}

static void overwrite_until_half_are_back(neap_ctx *lender) {
    int64_t lent = neap_live_bytes(lender, NEAP_MEMORY_ACTIVATIONS);
    while (!neap_error(lender) && neap_live_bytes(lender, NEAP_MEMORY_ACTIVATIONS) > lent / 2) {
        neap_drop(neap_scalar(lender, NEAP_F64, -1));
        sched_yield();
    }
}

bool loans_keep_their_values(void) {
    neap_ctx *lender = neap_open(.device = "reference");
    struct borrower borrowers[BORROWERS] = {0};
    for (int i = 0; i < BORROWERS; i++)
        lend(lender, &borrowers[i]);
    int started = 0;
    while (started < BORROWERS && pthread_create(&borrowers[started].thread, NULL, read_and_return,
                                                 &borrowers[started]) == 0)
        started++;
    if (started == BORROWERS)
        overwrite_until_half_are_back(lender);
    bool is_healthy = neap_error(lender) == NEAP_OK;
    neap_close(lender);

    int right = 0;
    for (int i = 0; i < started; i++) {
        pthread_join(borrowers[i].thread, NULL);
        right += borrowers[i].right;
    }
    return is_healthy && right == BORROWERS * LOANS;
}
