// A depthwise convolution that looks its rows up. See `Kernels.convolve`.
#include "team.h"
#include "vector.h"

enum { TASK_FLOATS = 16 * 1024 };

typedef struct {
    const float *x, *weight, *bias;
    const int32_t *taps;
    float *out;
    int64_t rows, count, width, task_rows;
} Problem;

static void convolve_rows(const void *problem, int64_t task) {
    const Problem p = *(const Problem *)problem;
    for (int64_t row = task * p.task_rows; row < MIN((task + 1) * p.task_rows, p.rows); row++) {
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

void convolve(const float *x, float *out, int64_t rows, int64_t count, int64_t width,
              const float *weight, const float *bias, const int32_t *taps) {
    Problem p = {x, weight, bias, taps, out, rows, count, width, CEIL_DIV(TASK_FLOATS, width)};
    run_tasks(convolve_rows, &p, CEIL_DIV(rows, p.task_rows));
}
