/* A ring of slots. Jobs are counted as they are pushed, claimed and taken, always in that order. */
#include "data/pictures/ahead.h"

#include "runtime/error.h"
#include "runtime/thread.h"

#include <stdlib.h>

enum { MOST_THREADS = 16 };

struct slot {
    int64_t index;
    bool is_done, is_good;
    char why[PICTURE_WHY_BYTES];
};

struct ahead {
    struct ahead_setup setup;
    struct slot *slots;
    char *results;
    pthread_t threads[MOST_THREADS];
    int thread_count;
    int64_t taken;

    pthread_mutex_t lock; /* over what follows, and each slot's is_done */
    pthread_cond_t has_work, has_finished;
    int64_t claimed, pushed;
    bool must_end;
};

static struct slot *slot_of(const struct ahead *ahead, int64_t job) {
    return &ahead->slots[job % ahead->setup.capacity];
}

static void *result_of(const struct ahead *ahead, int64_t job) {
    return ahead->results + (size_t)(job % ahead->setup.capacity) * ahead->setup.result_bytes;
}

/* With the lock, which it lets go of meanwhile. */
static void do_next_job(struct ahead *ahead) {
    int64_t job = ahead->claimed++;
    struct slot *slot = slot_of(ahead, job);
    pthread_mutex_unlock(&ahead->lock);
    slot->is_good =
        ahead->setup.job(ahead->setup.user, slot->index, result_of(ahead, job), slot->why);
    pthread_mutex_lock(&ahead->lock);
    slot->is_done = true;
    pthread_cond_signal(&ahead->has_finished);
}

static void *serve(void *user) {
    struct ahead *ahead = user;
    pthread_mutex_lock(&ahead->lock);
    while (!ahead->must_end) {
        if (ahead->claimed < ahead->pushed)
            do_next_job(ahead);
        else
            pthread_cond_wait(&ahead->has_work, &ahead->lock);
    }
    pthread_mutex_unlock(&ahead->lock);
    return NULL;
}

struct ahead *ahead_open(neap_ctx *ctx, struct ahead_setup setup) {
    struct ahead *ahead = host_allocate(ctx, 1, sizeof *ahead);
    if (!ahead)
        return NULL;
    *ahead =
        (struct ahead){.setup = setup,
                       .slots = host_allocate(ctx, (size_t)setup.capacity, sizeof(struct slot)),
                       .results = host_allocate(ctx, (size_t)setup.capacity, setup.result_bytes),
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .has_work = PTHREAD_COND_INITIALIZER,
                       .has_finished = PTHREAD_COND_INITIALIZER};
    if (!ahead->slots || !ahead->results) {
        ahead_close(ahead);
        return NULL;
    }
    while (ahead->thread_count < setup.threads && ahead->thread_count < MOST_THREADS &&
           thread_start(&ahead->threads[ahead->thread_count], serve, ahead))
        ahead->thread_count++;
    return ahead;
}

void ahead_close(struct ahead *ahead) {
    if (!ahead)
        return;
    pthread_mutex_lock(&ahead->lock);
    ahead->must_end = true;
    pthread_mutex_unlock(&ahead->lock);
    pthread_cond_broadcast(&ahead->has_work);
    for (int i = 0; i < ahead->thread_count; i++)
        pthread_join(ahead->threads[i], NULL);
    free(ahead->slots);
    free(ahead->results);
    free(ahead);
}

void ahead_fill(struct ahead *ahead, int64_t (*next)(void *user), void *user) {
    int64_t pushed = ahead->pushed, index;
    while (pushed - ahead->taken < ahead->setup.capacity && (index = next(user)) >= 0) {
        struct slot *slot = slot_of(ahead, pushed++);
        slot->index = index;
        slot->is_done = false;
    }
    pthread_mutex_lock(&ahead->lock);
    ahead->pushed = pushed;
    pthread_mutex_unlock(&ahead->lock);
    pthread_cond_broadcast(&ahead->has_work);
}

bool ahead_is_low(const struct ahead *ahead) {
    return ahead->pushed - ahead->taken <= ahead->setup.capacity / 4;
}

int64_t ahead_front(const struct ahead *ahead) {
    return ahead->taken < ahead->pushed ? slot_of(ahead, ahead->taken)->index : -1;
}

static void finish(struct ahead *ahead, const struct slot *slot) {
    while (!slot->is_done) {
        if (ahead->claimed < ahead->pushed)
            do_next_job(ahead);
        else
            pthread_cond_wait(&ahead->has_finished, &ahead->lock);
    }
}

const void *ahead_take(struct ahead *ahead, const char **why) {
    int64_t job = ahead->taken++;
    const struct slot *slot = slot_of(ahead, job);
    pthread_mutex_lock(&ahead->lock);
    finish(ahead, slot);
    pthread_mutex_unlock(&ahead->lock);
    *why = slot->why;
    return slot->is_good ? result_of(ahead, job) : NULL;
}

void ahead_clear(struct ahead *ahead) {
    pthread_mutex_lock(&ahead->lock);
    ahead->pushed = ahead->claimed;
    while (ahead->taken < ahead->pushed)
        finish(ahead, slot_of(ahead, ahead->taken++));
    pthread_mutex_unlock(&ahead->lock);
}
