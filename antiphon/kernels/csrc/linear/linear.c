// The quantised matmul, with what comes before and after it. See `Kernels.linear`.
// Each output is summed in one fixed order, so a row's result does not depend on its batch.
//
// A task takes a panel of weights a slab at a time. The slab stays in the first-level cache while
// each tile of rows passes over it, and those tiles meanwhile fetch the next slab from memory.
#include <stddef.h>
#include <stdlib.h>

#include "linear.h"
#include "../run.h"

enum {
    TILE_ROWS = REGISTERS == 32 ? 8 : 6,
    TILE_VECTORS = 2,
    TILE_COLUMNS = TILE_VECTORS * LANES,
};

// The rounded inputs are [tiles][parts of a row][TILE_ROWS], as they are read.
INLINE InputPart *tile_at(const Problem *p, int64_t row, int64_t input) {
    return (InputPart *)p->rounded + (row * p->inputs + input * TILE_ROWS) / PART;
}

static void quantize_tile(const void *problem, int64_t tile) {
    const Problem *p = problem;
    _Alignas(CACHE_LINE) float buffer[p->inputs];
    for (int64_t top = tile * TILE_ROWS, r = 0; r < MIN(TILE_ROWS, p->rows - top); r++) {
        const float *x = p->x + (top + r) * input_width(p->before, p->inputs);
        x = prepare_row(p->before, x, buffer, p->inputs);
        quantize(x, p->inputs, p->group, p->span, tile_at(p, top, 0) + r, TILE_ROWS);
    }
}

static void gather_tile(const void *problem, int64_t tile) {
    const Problem *p = problem;
    int64_t parts = p->taps.channels / PART, rows = MIN(TILE_ROWS, p->rows - tile * TILE_ROWS);
    InputPart *to = tile_at(p, tile * TILE_ROWS, 0);
    for (int64_t i = 0; i < p->inputs; i += p->taps.channels) {
        const InputPart *from = tap_at(p->taps, tile * TILE_ROWS, i);
        for (int64_t part = 0; part < parts; part++, to += TILE_ROWS)
            for (int64_t r = 0; r < rows; r++) to[r] = from[r * parts + part];
    }
}

// Adds the products of one part of the inputs. `rows` and `bits` are constants wherever these are
// inlined, so the sums live in registers.
INLINE void multiply_part(Ints sums[][TILE_VECTORS], const uint8_t *weights, const InputPart *x,
                          const int rows, const int bits) {
    UNROLL for (int quad = 0; quad < PART / 4; quad += DOT_QUADS) {
        Ints w[TILE_VECTORS][DOT_QUADS];
        UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            UNROLL for (int i = 0; i < DOT_QUADS; i++) w[v][i] = ready(levels_at(weights, quad + i, v, bits));
        UNROLL for (int r = 0; r + 1 < rows; r += 2)
            dot_two_rows(sums[r], sums[r + 1], w, x[r].quads + quad, x[r + 1].quads + quad);
        if (rows % 2) dot_row(sums[rows - 1], w, x[rows - 1].quads + quad);
    }
}

#define EACH_SUM UNROLL for (int r = 0; r < rows; r++) UNROLL for (int v = 0; v < TILE_VECTORS; v++)

// Adds a slab's products to the totals of the tile at `row` and at `column` of the panel. Narrow sums
// take `parts` parts at a time, a constant too.
INLINE void multiply_tile(const Problem *p, Slab *slab, float totals[][PANEL], int64_t row, int64_t column,
                          const int rows, const int bits, const int parts) {
    const uint8_t *weights = slab->weights + column * 4;
    const bfloat16 *scales = slab->scales + column;
    const InputPart *x = tile_at(p, row, slab->first), *end = tile_at(p, row, slab->end);
    int64_t group_parts = p->group / PART * TILE_ROWS;
    Prefetch ahead = slab->ahead;
    for (; x < end; scales += PANEL) {
        const InputPart *first = x;
        Ints sums[TILE_ROWS][TILE_VECTORS], narrow[TILE_ROWS][TILE_VECTORS];
        EACH_SUM sums[r][v] = splat_int(NARROW_SUMS ? 0 : first[r].offset);
        do {
            if (NARROW_SUMS) EACH_SUM narrow[r][v] = splat_int(x[r].offset);
            if (NARROW_SUMS) IN_MEMORY(sums);
            prefetch(&ahead, parts);
            UNROLL for (int i = 0; i < parts; i++, x += TILE_ROWS, weights += PART * PANEL * bits / 8)
                multiply_part(NARROW_SUMS ? narrow : sums, weights, x, rows, bits);
            if (NARROW_SUMS) EACH_SUM sums[r][v] += summed(narrow[r][v]);
        } while (x < first + group_parts);
        EACH_SUM {
            if (r % 2 == 0 && r + 1 < rows) deinterleave(&sums[r][v], &sums[r + 1][v]);
            add_scaled(&totals[r][column + v * LANES], sums[r][v], first[r].scale, scales + v * LANES);
        }
    }
    slab->ahead = ahead;
}

// The compiler keeps more in registers if each shape has a function to itself.
#define SHAPE(rows, bits) \
    static __attribute__((noinline)) void multiply_##rows##_##bits( \
        const Problem *p, Slab *slab, float totals[][PANEL], int64_t row) { \
        for (int64_t column = 0; rows <= TILE_ROWS && column < PANEL; column += TILE_COLUMNS) \
            if (NARROW_SUMS && p->span > PART) \
                multiply_tile(p, slab, totals, row, column, rows, bits, 2); \
            else \
                multiply_tile(p, slab, totals, row, column, rows, bits, 1); \
    }
#define SHAPES(rows) SHAPE(rows, 4) SHAPE(rows, 8)
SHAPES(1) SHAPES(2) SHAPES(3) SHAPES(4) SHAPES(5) SHAPES(6) SHAPES(7) SHAPES(8)

static void multiply_rows(const Problem *p, Slab *slab, float totals[][PANEL], int64_t row, int rows) {
#define CASE(n) case n: return (slab->bits == 4 ? multiply_##n##_4 : multiply_##n##_8)(p, slab, totals, row);
    switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
}

static void multiply_panel(const Problem *p, int64_t top, int64_t bottom, int64_t panel) {
    _Alignas(CACHE_LINE) float totals[TASK_ROWS][PANEL];
    _Alignas(CACHE_LINE) uint8_t unpacked[SLAB * PANEL];
    int64_t tiles = CEIL_DIV(bottom - top, TILE_ROWS);
    for (int64_t first = 0; first < p->inputs; first += SLAB) {
        Slab slab = slab_at(p, panel, first, tiles * PANEL / TILE_COLUMNS);
        if (tiles > 1) unpack(&slab, unpacked);
        for (int64_t row = top; row < bottom; row += TILE_ROWS) {
            int rows = MIN(TILE_ROWS, bottom - row);
            start_rows(p, &slab, totals + (row - top), row, rows, panel);
            multiply_rows(p, &slab, totals + (row - top), row, rows);
            finish_rows(p, &slab, totals + (row - top), row, rows, panel);
        }
    }
}

static void multiply(const void *problem, int64_t task) {
    const Problem *p = problem;
    Share share = share_of(p, task);
    for (int64_t panel = share.first_panel; panel < share.end_panel; panel++)
        multiply_panel(p, share.top, share.bottom, panel);
}

bool multiply_all(Problem p) {
#if defined(__AMX_INT8__)
    if (suits_amx(&p)) return linear_with_amx(&p);
#endif
    p.rounded = malloc((p.rows + TILE_ROWS) * p.inputs / PART * sizeof(InputPart));
    if (!p.rounded) return false;
    run_tasks(p.taps.rows ? gather_tile : quantize_tile, &p, CEIL_DIV(p.rows, TILE_ROWS));
    run_tasks(multiply, &p, plan_tasks(&p, TILE_ROWS));
    free(p.rounded);
    return true;
}

bool linear(const void *arguments) {
    Problem p = {0};
    memcpy(&p, arguments, offsetof(Problem, taps));
    return multiply_all(p);
}
