/* Starts the library's own threads. */
#ifndef NEAP_RUNTIME_THREAD_H
#define NEAP_RUNTIME_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* With every signal blocked, since those are for the program's own threads. */
static inline bool thread_start(pthread_t *thread, void *(*serve)(void *user), void *user) {
    sigset_t all, earlier;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    bool has_started = pthread_create(thread, NULL, serve, user) == 0;
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    return has_started;
}

#endif
