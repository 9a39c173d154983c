/* The threads that help a device's caller with its tasks.
 *
 * A job's tasks are dealt in a run to each thread. A thread takes its own, whose data is likely to
 * be in its cache, and then any that nobody has begun. So the caller never waits for a helper that
 * is asleep or has no core, as it would at OpenMP's barrier. */
#include "backends/cpu/device/parallel.h"

#include "backends/host/host.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Longer than most gaps between a step's kernels, and far shorter than a slice of the scheduler. */
enum { SPIN_NANOSECONDS = 100000, SELFISH_NANOSECONDS = 2000, LINE_BYTES = 64 };

/* Member 0 is the caller. */
struct member {
    _Alignas(LINE_BYTES)
        atomic_bool is_offered; /* a part in the job, until it is taken or withdrawn */
    atomic_bool is_asleep;
    sem_t alarm;
    pthread_t thread;
    struct crew *crew;
    _Alignas(LINE_BYTES) atomic_int next; /* of the tasks that were dealt to it */
    int end;
};

struct crew {
    struct host_attachment attachment;
    pid_t process; /* a forked child has none of the helpers */
    int size, most;
    atomic_bool is_ending;
    /* The job is read only by a helper that has taken its offer, and lasts until it is finished. */
    _Alignas(LINE_BYTES) atomic_int unfinished;
    int workers, tasks;
    task_function *function;
    const void *job;
    struct member members[];
};

static int64_t nanoseconds(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static bool has_news(const struct member *member) {
    const struct crew *crew = member->crew;
    return member == crew->members ? crew->unfinished == 0 : member->is_offered || crew->is_ending;
}

/* May return early. Whoever clears is_asleep owes the sleeper an alarm. */
static void wait_for_news(struct member *member) {
    for (int64_t start = nanoseconds(), waited = 0; waited < SPIN_NANOSECONDS;
         waited = nanoseconds() - start) {
        if (has_news(member))
            return;
        if (waited > SELFISH_NANOSECONDS) /* the thread that it waits for may want this very core */
            (void)sched_yield();
    }
    member->is_asleep = true;
    if (has_news(member) && atomic_exchange(&member->is_asleep, false))
        return;
    while (sem_wait(&member->alarm) != 0) /* a signal came */
        continue;
}

static void wake(struct member *member) {
    if (member->is_asleep && atomic_exchange(&member->is_asleep, false))
        (void)sem_post(&member->alarm);
}

static bool take_offer(struct member *member) {
    return member->is_offered && atomic_exchange(&member->is_offered, false);
}

static _Thread_local int own_number;

void *own_scratch(const struct device *device, void *scratch, int64_t bytes) {
    size_t worker = (size_t)own_number, depth = (worker + 1) * IDLE_BYTES_PER_THREAD;
    return bytes <= IDLE_BYTES_PER_THREAD && depth <= device->idle.bytes
               ? device->idle.end - depth
               : (char *)scratch + worker * (size_t)bytes;
}

static void work(struct crew *crew, int number) {
    for (int turn = 0; turn < crew->workers; turn++) {
        struct member *owner = &crew->members[(number + turn) % crew->workers];
        for (int index; owner->next < owner->end && (index = owner->next++) < owner->end;)
            crew->function(crew->job, (struct task){index, crew->tasks});
    }
}

static void *help(void *user) {
    struct member *member = user;
    struct crew *crew = member->crew;
    own_number = (int)(member - crew->members);
    while (!crew->is_ending) {
        wait_for_news(member);
        if (!take_offer(member))
            continue;
        work(crew, own_number);
        if (--crew->unfinished == 0)
            wake(&crew->members[0]);
    }
    return NULL;
}

static void dismiss(struct host_attachment *attachment) {
    struct crew *crew = (struct crew *)attachment;
    crew->is_ending = true;
    for (int i = 1; i < crew->size && crew->process == getpid(); i++) {
        wake(&crew->members[i]);
        (void)pthread_join(crew->members[i].thread, NULL);
    }
    for (int i = 0; i < crew->most; i++)
        (void)sem_destroy(&crew->members[i].alarm);
    free(crew);
}

/* Helpers block signals, which are for the program's own threads. There may be fewer than asked. */
static struct crew *hire(int threads) {
    size_t bytes = sizeof(struct crew) + (size_t)threads * sizeof(struct member);
    struct crew *crew = aligned_alloc(LINE_BYTES, bytes);
    if (!crew)
        return NULL;
    memset(crew, 0, bytes);
    crew->attachment.destroy = dismiss;
    crew->process = getpid();
    crew->most = threads;
    for (int i = 0; i < threads; i++) {
        crew->members[i].crew = crew;
        (void)sem_init(&crew->members[i].alarm, 0, 0);
    }
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    for (crew->size = 1; crew->size < threads; crew->size++)
        if (pthread_create(&crew->members[crew->size].thread, NULL, help,
                           &crew->members[crew->size]) != 0)
            break;
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return crew;
}

static struct crew *crew_of(const struct device *device) {
    struct host_attachment **attachment = host_attachment_of(device, ATTACHED_CREW);
    if (!*attachment)
        *attachment = (struct host_attachment *)hire(device->threads);
    return (struct crew *)*attachment;
}

void run_tasks(const struct device *device, int tasks, task_function *function, const void *job) {
    ((struct device *)device)->tasks = (int)most(device->tasks, tasks);
    struct crew *crew = tasks > 1 && device->threads > 1 ? crew_of(device) : NULL;
    if (!crew) {
        for (int index = 0; index < tasks; index++)
            function(job, (struct task){index, tasks});
        return;
    }
    crew->function = function;
    crew->job = job;
    crew->tasks = tasks;
    crew->workers = (int)least(tasks, crew->size);
    crew->unfinished = crew->workers - 1;
    for (int i = 0; i < crew->workers; i++) {
        struct range dealt = share_of((struct task){i, crew->workers}, tasks, 1);
        atomic_store_explicit(&crew->members[i].next, (int)dealt.first, memory_order_relaxed);
        crew->members[i].end = (int)dealt.end;
    }
    for (int i = 1; i < crew->workers; i++) {
        crew->members[i].is_offered = true;
        wake(&crew->members[i]);
    }
    work(crew, 0);
    for (int i = 1; i < crew->workers; i++)
        if (take_offer(&crew->members[i]))
            crew->unfinished--;
    while (crew->unfinished > 0)
        wait_for_news(&crew->members[0]);
}
