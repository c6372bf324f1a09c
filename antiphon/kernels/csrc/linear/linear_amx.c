// The matmul in AMX's tile registers, each of 16 rows of 64 bytes. A panel of packed weights is
// already laid out as they want it. The sums are exact and are scaled in the same order as in
// linear.c, so both give the same bits.
#if defined(__AMX_INT8__)
#include <stdlib.h>

#include "linear.h"

enum { SIDE = 16, DEPTH = 64, MIN_ROWS = 24, TASK_ROWS = 8 * SIDE };

// One group of inputs, for SIDE rows.
typedef struct {
    int8_t values[MAX_GROUP / DEPTH][SIDE][DEPTH];
    int32_t offsets[SIDE];
    float scales[SIDE];
} Block;

typedef Ints Sums[SIDE][2];

// The intrinsics do not tell the compiler which memory they read.
#define FENCE() __asm__ volatile("" ::: "memory")

// [tasks down][groups][blocks of a task], the order in which they are read.
INLINE Block *block_at(const Problem *p, int64_t row, int64_t group) {
    int64_t top = row / TASK_ROWS * TASK_ROWS, blocks = CEIL_DIV(MIN(p->rows - top, TASK_ROWS), SIDE);
    return (Block *)p->rounded + top / SIDE * (p->inputs / p->group) + group * blocks + (row - top) / SIDE;
}

INLINE void place_group(const Problem *p, int64_t row, int64_t group, const InputPart *parts) {
    Block *to = block_at(p, row, group);
    for (int i = 0; i < p->group; i += PART)
        memcpy(&to->values[i / DEPTH][row % SIDE][i % DEPTH], parts[i / PART].quads, PART);
    to->offsets[row % SIDE] = parts->offset, to->scales[row % SIDE] = parts->scale;
}

static void quantize_rows(const void *problem, int64_t task) {
    const Problem *p = problem;
    float buffer[p->inputs];
    for (int64_t row = task * SIDE; row < MIN((task + 1) * SIDE, p->rows); row++) {
        const float *x = p->x + row * input_width(p->before, p->inputs);
        x = prepare_row(p->before, x, buffer, p->inputs);
        for (int64_t g = 0; g < p->inputs / p->group; g++, x += p->group) {
            InputPart parts[MAX_GROUP / PART];
            if (p->group == 128) quantize_group(x, parts, 1, 128);
            else quantize_group(x, parts, 1, 64);
            place_group(p, row, g, parts);
        }
    }
}

static void gather_rows(const void *problem, int64_t task) {
    const Problem *p = problem;
    for (int64_t row = task * SIDE; row < MIN((task + 1) * SIDE, p->rows); row++)
        for (int64_t g = 0; g < p->inputs / p->group; g++)
            place_group(p, row, g, tap_at(p->taps, row, g * p->group));
}

// Tiles 0 to 3 keep one group of a panel's weights, while the inputs pass through 4 and 5.
INLINE void hold_weights(const uint8_t *weights, const int group, const int bits) {
    Ints levels[MAX_GROUP / 4][2] __attribute__((aligned(CACHE_LINE)));
    if (bits == 4) {
        for (int quad = 0; quad < group / 4; quad += 2)
            UNROLL for (int i = 0; i < 4; i++)
                levels[quad + i / 2][i % 2] = levels_of(((const Bits *)weights)[quad + i % 2], i / 2);
        weights = (const uint8_t *)levels;
    }
    FENCE();
    _tile_loadd(0, weights, 4 * PANEL);
    _tile_loadd(1, weights + DEPTH, 4 * PANEL);
    if (group > DEPTH) {
        _tile_loadd(2, weights + DEPTH * PANEL, 4 * PANEL);
        _tile_loadd(3, weights + DEPTH * PANEL + DEPTH, 4 * PANEL);
    }
    __asm__ volatile("" ::"r"(weights) : "memory");
}

INLINE void start_products(const Block *x, const int group) {
    _tile_zero(6);
    _tile_zero(7);
    _tile_loadd(4, x->values[0], DEPTH);
    _tile_dpbsud(6, 4, 0);
    _tile_dpbsud(7, 4, 1);
    if (group > DEPTH) {
        _tile_loadd(5, x->values[1], DEPTH);
        _tile_dpbsud(6, 5, 2);
        _tile_dpbsud(7, 5, 3);
    }
}

INLINE void take_products(Sums sums) {
    _tile_stored(6, &sums[0][0], sizeof sums[0]);
    _tile_stored(7, &sums[0][1], sizeof sums[0]);
}

INLINE void add_scaled(Floats totals[][2], Sums sums, const Block *x, const bfloat16 *scales) {
    Floats halves[] = {load_bf16(scales), load_bf16(scales + LANES)};
    UNROLL for (int r = 0; r < SIDE; r++)
        UNROLL for (int v = 0; v < 2; v++) {
            Floats sum = to_floats(sums[r][v] + x->offsets[r]);
            totals[r][v] = fmadd(sum, halves[v] * x->scales[r], totals[r][v]);
        }
}

INLINE void fetch_result(const Problem *p, int64_t row, int64_t column) {
    UNROLL for (int v = 0; v < 2; v++) {
        int64_t place = row * p->outputs + column + v * LANES;
        __builtin_prefetch(p->out + place, 1, 2);
        if (p->residual) __builtin_prefetch(p->residual + place, 0, 2);
    }
}

INLINE void multiply_panel(const Problem *p, int64_t top, int64_t panel, const int group, const int bits) {
    int64_t rows = MIN(p->rows - top, TASK_ROWS), blocks = CEIL_DIV(rows, SIDE);
    int64_t groups = p->inputs / group, group_bytes = group * PANEL * bits / 8;
    int64_t lines = CEIL_DIV(group_bytes / CACHE_LINE, blocks);
    const uint8_t *weights = p->weights + panel * groups * group_bytes;
    const bfloat16 *scales = p->scales + panel * groups * PANEL;
    const Block *x = block_at(p, top, 0);
    Floats totals[TASK_ROWS][2] __attribute__((aligned(CACHE_LINE)));
    Sums sums __attribute__((aligned(CACHE_LINE)));
    memset(totals, 0, blocks * SIDE * sizeof totals[0]);

    // The vector units scale each block's sums while the tiles multiply the next block.
    hold_weights(weights, group, bits);
    start_products(x, group);
    for (int64_t g = 0; g < groups; g++, scales += PANEL) {
        const uint8_t *ahead = weights + 3 * group_bytes;
        __builtin_prefetch(scales + 8 * PANEL);
        for (int64_t b = 0; b < blocks; b++, x++) {
            take_products(sums);
            if (b + 1 == blocks && g + 1 < groups) hold_weights(weights += group_bytes, group, bits);
            if (b + 1 < blocks || g + 1 < groups) start_products(x + 1, group);
            for (int i = 0; i < lines; i++, ahead += CACHE_LINE) __builtin_prefetch(ahead, 0, 2);
            for (int i = g; i < SIDE; i += groups) fetch_result(p, top + b * SIDE + i, panel * PANEL);
            FENCE();
            add_scaled(totals + b * SIDE, sums, x, scales);
            FENCE();
        }
    }
    for (int64_t r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < 2; v++) finish(p, totals[r][v], top + r, panel * PANEL + v * LANES);
}

static void multiply(const void *problem, int64_t task) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {[0 ... 7] = DEPTH}, {[0 ... 7] = SIDE}};
    const Problem *p = problem;
    int64_t top = task / p->tasks_across * TASK_ROWS, first = task % p->tasks_across * p->task_panels;
    _tile_loadconfig(&shapes);
    for (int64_t panel = first; panel < MIN(first + p->task_panels, CEIL_DIV(p->outputs, PANEL)); panel++) {
        if (p->group == 128) multiply_panel(p, top, panel, 128, 8);  // int4 has no such groups
        if (p->group == 64 && p->bits == 8) multiply_panel(p, top, panel, 64, 8);
        if (p->group == 64 && p->bits == 4) multiply_panel(p, top, panel, 64, 4);
    }
    _tile_release();  // or each switch of threads would save 8 kB
}

bool suits_amx(const Problem *p) { return p->rows >= MIN_ROWS && p->group >= DEPTH; }

bool linear_with_amx(Problem *p) {
    int64_t groups = p->inputs / p->group;
    p->rounded = aligned_alloc(CACHE_LINE, CEIL_DIV(p->rows, SIDE) * groups * sizeof(Block));
    if (!p->rounded) return false;
    if (p->rows % SIDE)  // the rows after the last are multiplied too
        for (int64_t g = 0; g < groups; g++) memset(block_at(p, p->rows - 1, g), 0, sizeof(Block));
    run_tasks(p->taps.rows ? gather_rows : quantize_rows, p, CEIL_DIV(p->rows, SIDE));
    run_tasks(multiply, p, CEIL_DIV(p->rows, TASK_ROWS) * p->tasks_across);
    free(p->rounded);
    return true;
}
#endif
