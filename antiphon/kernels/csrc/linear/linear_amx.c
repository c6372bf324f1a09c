// The matmul in AMX's tile registers, each of 16 rows of 64 bytes. A panel of packed weights is
// already laid out as they want it. The sums are exact and are scaled in the same order as in
// linear.c, so both give the same bits.
//
// Tiles 0 to 3 hold the sums of two blocks of rows for a whole group. The blocks' inputs pass
// through tiles 4 and 5, and the two halves of the panel through 6 and 7.
#if defined(__AMX_INT8__)
#include <stdlib.h>

#include "linear.h"

enum { SIDE = 16, DEPTH = 64, MIN_ROWS = 24 };

// DEPTH inputs of SIDE rows. A group's first block has its offsets and scales.
typedef struct {
    int8_t values[SIDE][DEPTH];
    int32_t offsets[SIDE];
    float scales[SIDE];
} Block;

// The intrinsics do not tell the compiler which memory they read.
#define FENCE() __asm__ volatile("" ::: "memory")

INLINE Block *block_at(const Problem *p, int64_t row, int64_t input) {
    return (Block *)p->rounded + (row / SIDE * p->inputs + input) / DEPTH;
}

INLINE void place_group(const Problem *p, int64_t row, int64_t input, const InputPart *parts) {
    Block *to = block_at(p, row, input);
    for (int64_t i = 0; i < p->group; i += PART)
        memcpy(&to[i / DEPTH].values[row % SIDE][i % DEPTH], parts[i / PART].quads, PART);
    to->offsets[row % SIDE] = parts->offset, to->scales[row % SIDE] = parts->scale;
}

static void quantize_rows(const void *problem, int64_t task) {
    const Problem *p = problem;
    _Alignas(CACHE_LINE) float buffer[p->inputs];
    for (int64_t row = task * SIDE; row < MIN((task + 1) * SIDE, p->rows); row++) {
        const float *x = p->x + row * input_width(p->before, p->inputs);
        x = prepare_row(p->before, x, buffer, p->inputs);
        for (int64_t i = 0; i < p->inputs; i += p->group) {
            InputPart parts[MAX_GROUP / PART];
            quantize(x + i, p->group, p->group, p->span, parts, 1);
            place_group(p, row, i, parts);
        }
    }
}

static void gather_rows(const void *problem, int64_t task) {
    const Problem *p = problem;
    for (int64_t row = task * SIDE; row < MIN((task + 1) * SIDE, p->rows); row++)
        for (int64_t i = 0; i < p->inputs; i += p->group) place_group(p, row, i, tap_at(p->taps, row, i));
}

// Starts on a group's sums. There is no `lower` block if the rows end with the upper one.
INLINE void start_sums(const Problem *p, Slab *slab, int64_t input, const Block *upper, const Block *lower) {
    const uint8_t *weights = slab->weights + (input - slab->first) * PANEL;
    FENCE();
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t step = 0; step < p->group / DEPTH; step++, weights += DEPTH * PANEL) {
        _tile_loadd(4, upper[step].values, DEPTH);
        _tile_loadd(6, weights, 4 * PANEL);
        _tile_dpbsud(0, 4, 6);
        _tile_loadd(7, weights + DEPTH, 4 * PANEL);
        _tile_dpbsud(1, 4, 7);
        if (lower) {
            _tile_loadd(5, lower[step].values, DEPTH);
            _tile_dpbsud(2, 5, 6);
            _tile_dpbsud(3, 5, 7);
        }
        prefetch(&slab->ahead, DEPTH / PART);
    }
    __asm__ volatile("" ::"r"(weights) : "memory");
}

INLINE void add_block(float totals[][PANEL], Ints sums[][2], const Block *x, const bfloat16 *scales) {
    bfloat16 own[PANEL];  // which the stores to `totals` cannot change
    memcpy(own, scales, sizeof own);
    UNROLL for (int r = 0; r < SIDE; r++)
        UNROLL for (int v = 0; v < 2; v++)
            add_scaled(&totals[r][v * LANES], sums[r][v] + x->offsets[r], x->scales[r], own + v * LANES);
}

// Adds a slab's products to the totals of up to two blocks of rows.
INLINE void multiply_rows(const Problem *p, Slab *slab, float totals[][PANEL], int64_t row, int rows) {
    _Alignas(CACHE_LINE) Ints sums[2 * SIDE][2];
    const bfloat16 *scales = slab->scales;
    for (int64_t input = slab->first; input < slab->end; input += p->group, scales += PANEL) {
        const Block *upper = block_at(p, row, input);
        const Block *lower = rows > SIDE ? block_at(p, row + SIDE, input) : NULL;
        start_sums(p, slab, input, upper, lower);
        _tile_stored(0, &sums[0][0], sizeof sums[0]);
        _tile_stored(1, &sums[0][1], sizeof sums[0]);
        if (lower) {
            _tile_stored(2, &sums[SIDE][0], sizeof sums[0]);
            _tile_stored(3, &sums[SIDE][1], sizeof sums[0]);
        }
        FENCE();
        add_block(totals, sums, upper, scales);
        if (lower) add_block(totals + SIDE, sums + SIDE, lower, scales);
    }
}

static void multiply_panel(const Problem *p, int64_t top, int64_t bottom, int64_t panel) {
    _Alignas(CACHE_LINE) float totals[TASK_ROWS][PANEL];
    _Alignas(CACHE_LINE) uint8_t unpacked[SLAB * PANEL];
    for (int64_t first = 0; first < p->inputs; first += SLAB) {
        Slab slab = slab_at(p, panel, first, CEIL_DIV(bottom - top, 2 * SIDE));
        unpack(&slab, unpacked);
        for (int64_t row = top; row < bottom; row += 2 * SIDE) {
            int rows = MIN(2 * SIDE, bottom - row);
            start_rows(p, &slab, totals + (row - top), row, CEIL_DIV(rows, SIDE) * SIDE, panel);
            multiply_rows(p, &slab, totals + (row - top), row, rows);
            finish_rows(p, &slab, totals + (row - top), row, rows, panel);
        }
    }
}

static void multiply(const void *problem, int64_t task) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {[0 ... 7] = DEPTH}, {[0 ... 7] = SIDE}};
    const Problem *p = problem;
    Share share = share_of(p, task);
    _tile_loadconfig(&shapes);
    for (int64_t panel = share.first_panel; panel < share.end_panel; panel++)
        multiply_panel(p, share.top, share.bottom, panel);
    _tile_release();  // or each switch of threads would save 8 kB
}

bool suits_amx(const Problem *p) { return p->rows >= MIN_ROWS && p->group >= DEPTH; }

bool linear_with_amx(Problem *p) {
    int64_t row_bytes = p->inputs / DEPTH * sizeof(Block);
    p->rounded = aligned_alloc(CACHE_LINE, CEIL_DIV(p->rows, SIDE) * row_bytes);
    if (!p->rounded) return false;
    if (p->rows % SIDE) memset(block_at(p, p->rows, 0), 0, row_bytes);  // all its rows are multiplied
    run_tasks(p->taps.rows ? gather_rows : quantize_rows, p, CEIL_DIV(p->rows, SIDE));
    run_tasks(multiply, p, plan_tasks(p, 2 * SIDE));
    free(p->rounded);
    return true;
}
#endif
