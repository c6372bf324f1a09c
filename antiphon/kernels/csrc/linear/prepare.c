// A norm or an activation by itself, where no matmul follows. See `Kernels.prepare`.
#include "prepare.h"
#include "../run.h"
#include "../threads.h"

enum { TASK_ROWS = 8 };

typedef struct {
    const float *x;
    float *out;
    int64_t rows, width;
    Preparation how;
} Problem;

static void prepare_rows(const void *problem, int64_t task) {
    const Problem p = *(const Problem *)problem;
    for (int64_t row = task * TASK_ROWS; row < MIN((task + 1) * TASK_ROWS, p.rows); row++)
        prepare_row(p.how, p.x + row * input_width(p.how, p.width), p.out + row * p.width, p.width);
}

bool prepare(const void *arguments) {
    const Problem *p = arguments;
    run_tasks(prepare_rows, p, CEIL_DIV(p->rows, TASK_ROWS));
    return true;
}
