// A depthwise convolution that looks its rows up. See `Kernels.convolve`.
#include "run.h"
#include "threads.h"
#include "vector.h"

enum { TASK_FLOATS = 16 * 1024 };

typedef struct {
    const float *x;
    float *out;
    int64_t rows, count, width;
    const float *weight, *bias;
    const int32_t *taps;
} Problem;

INLINE int64_t task_rows(const Problem *p) { return CEIL_DIV(TASK_FLOATS, p->width); }

static void convolve_rows(const void *problem, int64_t task) {
    const Problem p = *(const Problem *)problem;
    for (int64_t row = task * task_rows(&p); row < MIN((task + 1) * task_rows(&p), p.rows); row++) {
        const int32_t *taps = p.taps + row * p.count;
        for (int64_t i = 0; i < p.width; i += LANES) {
            Floats sum = load(p.bias + i);
            for (int64_t t = 0; t < p.count; t++)
                if (taps[t] >= 0)
                    sum = fmadd(load(p.x + taps[t] * p.width + i), load(p.weight + t * p.width + i), sum);
            save(p.out + row * p.width + i, sum);
        }
    }
}

bool convolve(const void *arguments) {
    const Problem *p = arguments;
    run_tasks(convolve_rows, p, CEIL_DIV(p->rows, task_rows(p)));
    return true;
}
