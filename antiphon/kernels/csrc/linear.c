// The group-wise int8 matmul, with what comes before and after it. See `Kernels.linear`.
// Each output is summed in one fixed order, so a row's result does not depend on its batch.
#include <stdlib.h>

#include "prepare.h"
#include "team.h"

enum {
    GROUP = 32,  // as in operands.py
    PANEL = 32,
    LONGEST = 179,
    AHEAD_BYTES = 128,  // of the next panel, for each group of a tile
    TILE_ROWS = REGISTERS == 32 ? 6 : 4,
    TILE_VECTORS = 2,
    TASK_ROWS = 16 * TILE_ROWS,  // their int8 inputs stay in the second-level cache
    TASK_WEIGHTS = 64 * 1024,
    ROWS_TO_QUANTIZE = 8,  // in one task
    PREFETCH_BYTES = 4096,
};

typedef struct {
    int32_t quads[GROUP / 4];
    float scale;
    int32_t offset;
} InputGroup;

typedef struct {
    const float *x, *bias, *residual;
    float *out;
    Preparation before;
    const int8_t *weights;
    const bfloat16 *scales;
    InputGroup *inputs;  // [tiles of rows][groups][TILE_ROWS], the order in which they are read
    int64_t rows, groups, outputs, task_panels, tasks_across;
} Problem;

// The scale is that of `steps_of` in operands.py.
INLINE void quantize_group(const float *x, InputGroup *group) {
    Floats peaks = {0}, squares = {0}, sum = {0};
    UNROLL for (int i = 0; i < GROUP; i += LANES) {
        Floats some = load(x + i);
        peaks = larger(peaks, larger(absolute(some), absolute(some + swap_pairs(some))));
        squares = fmadd(some, some, squares);
    }
    Quad lengths = fold(squares);
    float length = sqrtf(MAX(lengths[0] + lengths[1], lengths[2] + lengths[3]));
    group->scale = MAX(1e-30f, MAX(largest(peaks) / 127, length / LONGEST));
    float inverse = 1 / group->scale;
    UNROLL for (int i = 0; i < GROUP; i += LANES) {
        Ints levels = nearest(load(x + i) * inverse);
        *(Bytes *)((int8_t *)group->quads + i) = to_bytes(levels);
        sum += to_floats(levels);
    }
    Quad totals = fold(sum);
    group->offset = offset(totals[0] + totals[1], totals[2] + totals[3]);
}

static void quantize_rows(const void *problem, int64_t task) {
    const Problem *p = problem;
    int64_t width = p->groups * GROUP, first = task * ROWS_TO_QUANTIZE;
    float buffer[width];
    for (int64_t row = first; row < MIN(first + ROWS_TO_QUANTIZE, p->rows); row++) {
        const float *x = p->x + row * input_width(p->before, width);
        x = prepare_row(p->before, x, buffer, width);
        InputGroup *to = p->inputs + (row - row % TILE_ROWS) * p->groups + row % TILE_ROWS;
        for (int64_t g = 0; g < p->groups; g++) quantize_group(x + g * GROUP, to + g * TILE_ROWS);
    }
}

INLINE void finish(const Problem *p, Floats y, int64_t row, int64_t column) {
    int64_t count = p->outputs - column, place = row * p->outputs + column;
    if (count <= 0) return;
    if (p->bias) y += load_some(p->bias + column, count, 0);
    if (p->residual) y += load_some(p->residual + place, count, 0);
    if (count >= LANES)
        save(p->out + place, y);
    else
        memcpy(p->out + place, &y, count * sizeof(float));
}

// `rows` is a constant wherever this is inlined, so the sums live in registers.
INLINE void multiply_tile(const Problem *p, const int rows, int64_t row, int64_t column) {
    int64_t panel = column / PANEL, inside = column % PANEL;
    const int8_t *weights = p->weights + panel * p->groups * GROUP * PANEL + inside * 4;
    const bfloat16 *scales = p->scales + panel * p->groups * PANEL + inside;
    const InputGroup *inputs = p->inputs + row * p->groups;

    // A panel's first tile would wait for memory, so the tiles before it each fetch a part of it.
    int64_t part = row % TASK_ROWS / TILE_ROWS % (GROUP * PANEL / AHEAD_BYTES);
    const int8_t *ahead = p->weights + ((panel + 1) * GROUP * PANEL + part * AHEAD_BYTES) * p->groups;

    Floats totals[TILE_ROWS][TILE_VECTORS] = {0};
    for (int64_t g = 0; g < p->groups; g++, scales += PANEL, inputs += TILE_ROWS) {
        __builtin_prefetch(scales + PREFETCH_BYTES / 8);
        if (rows == TILE_ROWS)
            UNROLL for (int i = 0; i < AHEAD_BYTES; i += 64, ahead += 64) __builtin_prefetch(ahead, 0, 2);
        Ints sums[TILE_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                sums[r][v] = splat_int(inputs[r].offset);
        UNROLL for (int quad = 0; quad < GROUP / 4; quad++, weights += 4 * PANEL) {
            Ints w[TILE_VECTORS];
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                if (v * sizeof(Ints) % 64 == 0) __builtin_prefetch(weights + PREFETCH_BYTES + v * 64);
                w[v] = ready(((const Ints *)weights)[v]);
            }
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = dot4(sums[r][v], w[v], splat_int(inputs[r].quads[quad]));
        }
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            Floats scale = load_halves(scales + v * LANES);
            UNROLL for (int r = 0; r < rows; r++)
                totals[r][v] =
                    fmadd(to_floats(summed(sums[r][v])), scale * inputs[r].scale, totals[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            finish(p, totals[r][v], row + r, column + v * LANES);
}

static void multiply(const void *problem, int64_t task) {
    const Problem *p = problem;
    int64_t top = task / p->tasks_across * TASK_ROWS, bottom = MIN(top + TASK_ROWS, p->rows);
    int64_t left = task % p->tasks_across * p->task_panels * PANEL;
    int64_t right = MIN(left + p->task_panels * PANEL, p->outputs);
    for (int64_t column = left; column < right; column += TILE_VECTORS * LANES)
        for (int64_t row = top; row < bottom; row += TILE_ROWS)
            switch (MIN(bottom - row, TILE_ROWS)) {
                case 1: multiply_tile(p, 1, row, column); break;
                case 2: multiply_tile(p, 2, row, column); break;
                case 3: multiply_tile(p, 3, row, column); break;
                case 4: multiply_tile(p, 4, row, column); break;
                case 5: multiply_tile(p, MIN(5, TILE_ROWS), row, column); break;
                default: multiply_tile(p, TILE_ROWS, row, column);
            }
}

// Returns false if memory ran out.
bool linear(const float *x, float *out, int64_t rows, int64_t inputs, int64_t outputs,
            const int8_t *weights, const bfloat16 *scales, const float *bias, const float *residual,
            int64_t before, const float *norm_weight, const float *norm_bias, float epsilon) {
    Problem p = {x, bias, residual, out, {before, norm_weight, norm_bias, epsilon}, weights, scales,
                 .rows = rows, .groups = inputs / GROUP, .outputs = outputs};
    p.task_panels = MAX(1, TASK_WEIGHTS / (inputs * PANEL));
    p.tasks_across = CEIL_DIV(outputs, p.task_panels * PANEL);
    p.inputs = malloc((rows + TILE_ROWS) * p.groups * sizeof(InputGroup));
    if (!p.inputs) return false;
    run_tasks(quantize_rows, &p, CEIL_DIV(rows, ROWS_TO_QUANTIZE));
    run_tasks(multiply, &p, CEIL_DIV(rows, TASK_ROWS) * p.tasks_across);
    free(p.inputs);
    return true;
}
