/* Trains, saves, loads and decodes in several contexts at once, each on a thread of its own, and
 * then in each alone. Both must give the same bits. It also has contexts lend to each other.
 * scripts/check-threads runs this under ThreadSanitizer, where the argument "shared" makes the
 * mistake of sharing a context. */
#include "tests/threads/errands.h"
#include "tests/threads/loans.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static void *run_on_thread(void *errand) {
    run_errand(errand);
    return NULL;
}

static void *set_step(void *ctx) {
    neap_set_step(ctx, 1);
    return NULL;
}

static int share_a_context(void) {
    neap_ctx *ctx = neap_open(.device = "reference");
    pthread_t other;
    if (pthread_create(&other, NULL, set_step, ctx) != 0)
        return 1;
    set_step(ctx);
    pthread_join(other, NULL);
    neap_close(ctx);
    return 0;
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "shared") == 0)
        return share_a_context();
    char folder[PATH_MAX];
    const char *parent = getenv("TMPDIR");
    (void)snprintf(folder, sizeof folder, "%s/neap-threads-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(folder) || chdir(folder) != 0)
        return 1;
    /* Each path is taken by two at least. They go first, so that they race to any lazy set-up. */
    struct errand errands[] = {
        {.name = "cpu", .device = "cpu", .threads = 2, .policy = NEAP_POLICY_REVERSE},
        {.name = "cpu-planned", .device = "cpu", .threads = 2, .policy = NEAP_POLICY_AUTO},
        {.name = "reference", .device = "reference", .policy = NEAP_POLICY_REVERSE},
        {.name = "reference-planned", .device = "reference", .policy = NEAP_POLICY_AUTO},
    };
    pthread_t threads[LENGTH(errands)];
    for (int i = 0; i < LENGTH(errands); i++)
        if (pthread_create(&threads[i], NULL, run_on_thread, &errands[i]) != 0)
            return 1;
    for (int i = 0; i < LENGTH(errands); i++)
        pthread_join(threads[i], NULL);

    printf("1..%d\n", LENGTH(errands) + 1);
    bool are_kept = loans_keep_their_values();
    printf("%sok - threads::loans_come_back_from_other_contexts\n", are_kept ? "" : "not ");
    int failures = !are_kept;
    for (int i = 0; i < LENGTH(errands); i++) {
        struct errand alone = errands[i];
        run_errand(&alone);
        bool is_same = errands[i].is_done && alone.is_done && errands[i].results == alone.results;
        printf("%sok - threads::%s_gives_the_same_bits_beside_other_contexts\n",
               is_same ? "" : "not ", alone.name);
        failures += !is_same;
    }
    return rmdir(folder) != 0 || failures > 0;
}
