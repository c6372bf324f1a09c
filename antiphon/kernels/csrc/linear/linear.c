// The quantised matmul, with what comes before and after it. See `Kernels.linear`.
// Each output is summed in one fixed order, so a row's result does not depend on its batch.
#include <stddef.h>
#include <stdlib.h>

#include "linear.h"
#include "../run.h"

enum {
    TILE_ROWS = REGISTERS == 32 ? 8 : 4,
    TILE_VECTORS = 2,
    TASK_ROWS = 16 * TILE_ROWS,  // their int8 inputs stay in the second-level cache
    PREFETCH_BYTES = 4096,
};

static void quantize_tile(const void *problem, int64_t tile) {
    const Problem *p = problem;
    InputPart *parts = p->rounded;  // [tiles][parts of a row][TILE_ROWS], as they are read
    float buffer[p->inputs];
    for (int64_t r = 0; r < MIN(TILE_ROWS, p->rows - tile * TILE_ROWS); r++) {
        const float *x = p->x + (tile * TILE_ROWS + r) * input_width(p->before, p->inputs);
        x = prepare_row(p->before, x, buffer, p->inputs);
        for (int64_t i = 0; i < p->inputs; i += p->group) {
            InputPart *to = parts + (tile * p->inputs + i) / PART * TILE_ROWS + r;
            if (p->group == 128) quantize_group(x + i, to, TILE_ROWS, 128);
            if (p->group == 64) quantize_group(x + i, to, TILE_ROWS, 64);
            if (p->group == 32) quantize_group(x + i, to, TILE_ROWS, 32);
        }
    }
}

static void gather_tile(const void *problem, int64_t tile) {
    const Problem *p = problem;
    int64_t parts = p->taps.channels / PART, rows = MIN(TILE_ROWS, p->rows - tile * TILE_ROWS);
    InputPart *to = (InputPart *)p->rounded + tile * p->inputs / PART * TILE_ROWS;
    for (int64_t i = 0; i < p->inputs; i += p->taps.channels) {
        const InputPart *from = tap_at(p->taps, tile * TILE_ROWS, i);
        for (int64_t part = 0; part < parts; part++, to += TILE_ROWS)
            for (int64_t r = 0; r < rows; r++) to[r] = from[r * parts + part];
    }
}

// Adds the products of two quads of inputs. `rows` and `bits` are constants wherever these are
// inlined, so the sums live in registers.
INLINE void multiply_quads(Ints sums[][TILE_VECTORS], const uint8_t *weights, const InputPart *x,
                           int quad, const int rows, const int bits) {
    Ints w[TILE_VECTORS][2];
    UNROLL for (int v = 0; v < TILE_VECTORS; v++)
        UNROLL for (int i = 0; i < 2; i++) {
            Bits codes = ((const Bits *)(weights + (bits == 8) * i * 4 * PANEL))[v];
            w[v][i] = ready(bits == 8 ? (Ints)codes : levels_of(codes, i));
        }
    UNROLL for (int r = 0; r + 1 < rows; r += 2)
        dot8_twice(sums[r], sums[r + 1], w, x[r].quads + quad, x[r + 1].quads + quad, TILE_VECTORS);
    if (rows % 2) dot8(sums[rows - 1], w, x[rows - 1].quads + quad, TILE_VECTORS);
}

#define EACH_SUM UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)

// A tile that `streams` is the first to read its weights, which then come from memory.
INLINE void multiply_tile(const Problem *p, int64_t row, int64_t column, const int rows,
                          const int bits, const bool streams) {
    int64_t panel = column / PANEL, panel_bytes = p->inputs * PANEL * bits / 8;
    int64_t groups = p->inputs / p->group;
    const uint8_t *weights = p->weights + panel * panel_bytes + column % PANEL * 4;
    const bfloat16 *scales = p->scales + panel * groups * PANEL + column % PANEL;
    const InputPart *x = (const InputPart *)p->rounded + row * p->inputs / PART;
    // The other tiles each fetch a share of the next panel.
    int64_t share = (row % TASK_ROWS / TILE_ROWS - 1) * p->inputs * CACHE_LINE / 8 % panel_bytes;
    const uint8_t *ahead = p->weights + (panel + 1) * panel_bytes + share;

    EACH_SUM {
        int64_t place = (row + r) * p->outputs + column + v * LANES;
        __builtin_prefetch(p->out + place, 1);
        if (p->residual) __builtin_prefetch(p->residual + place);
    }
    Floats totals[TILE_ROWS][TILE_VECTORS];
    EACH_SUM totals[r][v] = splat(0);
    for (int64_t g = 0; g < groups; g++, scales += PANEL) {
        if (streams) __builtin_prefetch(scales + 8 * PANEL);
        const InputPart *first = x;
        Ints sums[TILE_ROWS][TILE_VECTORS], narrow[TILE_ROWS][TILE_VECTORS];
        EACH_SUM sums[r][v] = splat_int(NARROW_SUMS ? 0 : first[r].offset);
        IN_MEMORY(totals);
        do {
            if (NARROW_SUMS) EACH_SUM narrow[r][v] = splat_int(x[r].offset);
            if (NARROW_SUMS) IN_MEMORY(sums);
            UNROLL for (int quad = 0; quad < PART / 4; quad += 2, weights += bits * PANEL) {
                UNROLL for (int i = 0; i < streams * bits * PANEL; i += CACHE_LINE)
                    __builtin_prefetch(weights + PREFETCH_BYTES + i);
                if (!streams) __builtin_prefetch(ahead, 0, 2), ahead += CACHE_LINE;
                multiply_quads(NARROW_SUMS ? narrow : sums, weights, x, quad, rows, bits);
            }
            if (NARROW_SUMS) EACH_SUM sums[r][v] += summed(narrow[r][v]);
        } while ((x += TILE_ROWS) < first + p->group / PART * TILE_ROWS);
        EACH_SUM {
            if (r % 2 == 0 && r + 1 < rows) deinterleave(&sums[r][v], &sums[r + 1][v]);
            Floats scale = load_bf16(scales + v * LANES) * first[r].scale;
            totals[r][v] = fmadd(to_floats(sums[r][v]), scale, totals[r][v]);
        }
    }
    for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            finish(p, totals[r][v], row + r, column + v * LANES);
}

INLINE void multiply_column(const Problem *p, int64_t top, int64_t bottom, int64_t column,
                            const int bits) {
#define CASE(n) \
    case n: if (n <= TILE_ROWS) multiply_tile(p, row, column, n, bits, true); break;
    for (int64_t row = top; row < bottom; row += TILE_ROWS)
        if (row > top && row + TILE_ROWS <= bottom)
            multiply_tile(p, row, column, TILE_ROWS, bits, false);
        else
            switch (MIN(bottom - row, TILE_ROWS)) {
                CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8)
            }
}

static void multiply(const void *problem, int64_t task) {
    const Problem *p = problem;
    int64_t top = task / p->tasks_across * TASK_ROWS, bottom = MIN(top + TASK_ROWS, p->rows);
    int64_t left = task % p->tasks_across * p->task_panels * PANEL;
    int64_t right = MIN(left + p->task_panels * PANEL, p->outputs);
    for (int64_t column = left; column < right; column += TILE_VECTORS * LANES)
        if (p->bits == 8)
            multiply_column(p, top, bottom, column, 8);
        else
            multiply_column(p, top, bottom, column, 4);
}

bool multiply_all(Problem p) {
    p.task_panels = MAX(1, TASK_WEIGHTS / (p.inputs * PANEL));
    p.tasks_across = CEIL_DIV(p.outputs, p.task_panels * PANEL);
#if defined(__AMX_INT8__)
    if (suits_amx(&p)) return linear_with_amx(&p);
#endif
    p.rounded = malloc((p.rows + TILE_ROWS) * p.inputs / PART * sizeof(InputPart));
    if (!p.rounded) return false;
    run_tasks(p.taps.rows ? gather_tile : quantize_tile, &p, CEIL_DIV(p.rows, TILE_ROWS));
    run_tasks(multiply, &p, CEIL_DIV(p.rows, TASK_ROWS) * p.tasks_across);
    free(p.rounded);
    return true;
}

bool linear(const void *arguments) {
    Problem p = {0};
    memcpy(&p, arguments, offsetof(Problem, taps));
    return multiply_all(p);
}
