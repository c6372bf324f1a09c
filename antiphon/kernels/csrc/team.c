#include "team.h"

#include <stdatomic.h>

enum { MOST_SHARES = 64 };

// Entry points of the OpenMP that torch has loaded. Linking one of our own could start a second
// pool of threads, which would spin against torch's.
static void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
static int (*thread_count)(void), (*thread_number)(void);

void use_openmp(void *gomp_parallel, void *get_max_threads, void *get_thread_num) {
    parallel = gomp_parallel, thread_count = get_max_threads, thread_number = get_thread_num;
}

typedef struct {
    Task task;
    const void *problem;
    int shares;
    struct {
        _Alignas(64) atomic_llong next;
        int64_t end;
    } share[MOST_SHARES];
} Queue;

// A thread starts on its own run of tasks, because memory streams fastest in long runs. It then
// helps with the others' runs, so a thread that the system interrupts delays little.
static void drain(void *data) {
    Queue *queue = data;
    for (int own = thread_number(), turn = 0; turn < queue->shares; turn++) {
        int s = (own + turn) % queue->shares;
        for (int64_t i; (i = atomic_fetch_add(&queue->share[s].next, 1)) < queue->share[s].end;)
            queue->task(queue->problem, i);
    }
}

void run_tasks(Task task, const void *problem, int64_t count) {
    if (!parallel || count < 2) {
        for (int64_t i = 0; i < count; i++) task(problem, i);
        return;
    }
    Queue queue;
    queue.task = task, queue.problem = problem;
    queue.shares = thread_count() < MOST_SHARES ? thread_count() : MOST_SHARES;
    for (int s = 0; s < queue.shares; s++) {
        atomic_init(&queue.share[s].next, count * s / queue.shares);
        queue.share[s].end = count * (s + 1) / queue.shares;
    }
    parallel(drain, &queue, 0, 0);  // 0 threads: as many as torch has set
}
