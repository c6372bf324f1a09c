#include "team.h"

#include <stdatomic.h>

// GOMP_parallel, as found in torch's process. Linking an OpenMP of our own could start a second
// pool of threads, which would spin against torch's.
typedef void (*Parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
static Parallel parallel;

void use_openmp(Parallel entry) { parallel = entry; }

typedef struct {
    Task task;
    const void *problem;
    int64_t count;
    _Alignas(64) atomic_llong next;
} Queue;

// Threads take tasks as they come, so one that the system interrupts delays little.
static void drain(void *data) {
    Queue *queue = data;
    for (int64_t index; (index = atomic_fetch_add(&queue->next, 1)) < queue->count;)
        queue->task(queue->problem, index);
}

void run_tasks(Task task, const void *problem, int64_t count) {
    Queue queue = {task, problem, count, 0};
    if (parallel && count > 1)
        parallel(drain, &queue, 0, 0);  // 0 threads: as many as torch has set
    else
        drain(&queue);
}
