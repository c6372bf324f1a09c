// OpenMP ends each loop with a barrier, at which all its threads spin while the system runs
// something else in the place of one. A server always has something else to run. So the kernels
// have workers of their own, which join in if they can and are not waited for if they cannot.
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

enum {
    MAX_THREADS = 256,
    SPIN_NANOSECONDS = 150 * 1000,  // before a thread sleeps, as waking one takes long
};

typedef struct {
    Task task;
    const void *problem;
    int threads;
    struct {
        _Alignas(64) atomic_llong next;
        int64_t end;
    } share[MAX_THREADS];
} Queue;

// A thread starts on its own run of tasks, because memory streams fastest in long runs. It then
// helps with the others' runs.
static void drain(Queue *queue, int thread) {
    for (int turn = 0; turn < queue->threads; turn++) {
        int s = (thread + turn) % queue->threads;
        for (int64_t i; queue->share[s].next < queue->share[s].end &&
                        (i = atomic_fetch_add(&queue->share[s].next, 1)) < queue->share[s].end;)
            queue->task(queue->problem, i);
    }
}

// A counter on whose changes threads can wait.
typedef struct {
    _Alignas(64) atomic_long value;
    atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t changed;
} Signal;
#define SIGNAL {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void await_change(Signal *signal, long from, bool yields) {
    for (long until = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < until;) {
        if (signal->value != from) return;
        if (yields) sched_yield();
    }
    pthread_mutex_lock(&signal->lock);
    for (signal->sleepers++; signal->value == from;) pthread_cond_wait(&signal->changed, &signal->lock);
    signal->sleepers--;
    pthread_mutex_unlock(&signal->lock);
}

static void add(Signal *signal, long change) {
    signal->value += change;
    if (!signal->sleepers) return;
    pthread_mutex_lock(&signal->lock);
    pthread_mutex_unlock(&signal->lock);
    pthread_cond_broadcast(&signal->changed);
}

static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;  // the workers serve one caller at a time
static Queue *_Atomic open_queue;
static Signal opened = SIGNAL, inside = SIGNAL;  // queues so far; workers that may be reading one
static int workers;

static void *work(void *thread) {
    for (;;) {
        long seen = opened.value;
        inside.value++;
        Queue *queue = open_queue;
        if (queue && (intptr_t)thread < queue->threads) drain(queue, (intptr_t)thread);
        add(&inside, -1);
        await_change(&opened, seen, true);
    }
    return NULL;
}

// A child process has none of its parent's threads, though it has the state that they left.
static void forget_workers(void) {
    pool_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    opened = inside = (Signal)SIGNAL;
    open_queue = NULL;
    workers = 0;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_workers); }

static void drain_with_workers(Queue *queue) {
    if (pthread_mutex_trylock(&pool_lock)) return drain(queue, 0);
    for (pthread_t id; workers + 1 < queue->threads; workers++)
        if (pthread_create(&id, NULL, work, (void *)(intptr_t)(workers + 1))) break;
    open_queue = queue;
    add(&opened, 1);
    drain(queue, 0);
    open_queue = NULL;
    for (long count; (count = inside.value);) await_change(&inside, count, false);
    pthread_mutex_unlock(&pool_lock);
}

// Beside torch's own matmuls the kernels share its OpenMP, since two pools would spin against each
// other. These are the entry points of the one that it has loaded.
static void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
static int (*thread_count)(void), (*thread_number)(void);
static _Thread_local int own_threads;

void use_openmp(void *gomp_parallel, void *get_max_threads, void *get_thread_num) {
    parallel = gomp_parallel, thread_count = get_max_threads, thread_number = get_thread_num;
}

// Sets how many threads, itself included, share the calling thread's tasks. 0 goes back to OpenMP.
void use_own_threads(int count) { own_threads = count; }

static void drain_in_openmp(void *queue) { drain(queue, thread_number()); }

void run_tasks(Task task, const void *problem, int64_t count) {
    int threads = own_threads ? own_threads : parallel ? thread_count() : 1;
    Queue queue;
    queue.task = task, queue.problem = problem;
    queue.threads = count < 2 ? 1 : threads < MAX_THREADS ? threads : MAX_THREADS;
    for (int s = 0; s < queue.threads; s++) {
        atomic_init(&queue.share[s].next, count * s / queue.threads);
        queue.share[s].end = count * (s + 1) / queue.threads;
    }
    if (queue.threads == 1)
        drain(&queue, 0);
    else if (own_threads)
        drain_with_workers(&queue);
    else
        parallel(drain_in_openmp, &queue, 0, 0);  // 0 threads: as many as torch has set
}
