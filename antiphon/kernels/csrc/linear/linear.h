// The types and steps that the vector matmul (linear.c) and the AMX one (linear_amx.c) share.
#pragma once

#include "prepare.h"
#include "quantize.h"
#include "../threads.h"

enum {
    SLAB = MAX_GROUP,            // inputs
    TASK_ROWS = 192,             // at most; their int8 inputs stay in the second-level cache
    TASK_PRODUCTS = 1024 * 1024,  // at least, or taking a task would cost too much
    TASK_WEIGHTS = 64 * 1024,    // enough for a task, however few its rows
};

// Rows that are already rounded. An input of the matmul joins several, `dilation` apart.
typedef struct {
    const InputPart *rows;
    int64_t channels, dilation;
} Taps;

typedef struct {
    const float *x;
    float *out;
    int64_t rows, inputs, outputs;
    const uint8_t *weights;
    const bfloat16 *scales;
    int64_t group, span, bits;
    const float *bias, *residual;
    double gain;
    Preparation before;
    // The rest are not arguments.
    Taps taps;      // in the place of `x`, for a convolution
    void *rounded;  // the inputs in int8
    int64_t task_rows, task_panels, tasks_across;
} Problem;

INLINE const InputPart *tap_at(Taps taps, int64_t row, int64_t input) {
    row += input / taps.channels * taps.dilation;
    return taps.rows + (row * taps.channels + input % taps.channels) / PART;
}

// Divides the work into tasks whose rows are equally many tiles, and returns their number.
INLINE int64_t plan_tasks(Problem *p, int64_t tile_rows) {
    if (!p->rows) return 0;
    p->task_rows = CEIL_DIV(p->rows, CEIL_DIV(p->rows, TASK_ROWS) * tile_rows) * tile_rows;
    p->task_panels = MAX(1, MIN(TASK_WEIGHTS, TASK_PRODUCTS / p->task_rows) / (p->inputs * PANEL));
    p->tasks_across = CEIL_DIV(p->outputs, p->task_panels * PANEL);
    return CEIL_DIV(p->rows, p->task_rows) * p->tasks_across;
}

typedef struct {
    int64_t top, bottom, first_panel, end_panel;
} Share;

INLINE Share share_of(const Problem *p, int64_t task) {
    int64_t top = task / p->tasks_across * p->task_rows, first = task % p->tasks_across * p->task_panels;
    return (Share){top, MIN(top + p->task_rows, p->rows), first,
                   MIN(first + p->task_panels, CEIL_DIV(p->outputs, PANEL))};
}

// Weights that are fetched from memory a little at a time, to spread the requests evenly.
typedef struct {
    const uint8_t *next;
    int64_t bytes;  // for each part that is multiplied
} Prefetch;

INLINE void prefetch(Prefetch *ahead, const int parts) {
    int64_t done = 0;
    do __builtin_prefetch(ahead->next + done, 0, 2);
    while ((done += CACHE_LINE) < parts * ahead->bytes);
    ahead->next += parts * ahead->bytes;
}

// The weights of one panel for the inputs from `first` up to `end`, which are whole groups.
typedef struct {
    const uint8_t *weights;
    const bfloat16 *scales;
    int64_t first, end, bits;
    Prefetch ahead;
} Slab;

// `passes` is how often each of its parts will be multiplied.
INLINE Slab slab_at(const Problem *p, int64_t panel, int64_t first, int32_t passes) {
    int64_t before = panel * p->inputs + first;
    int32_t part_bytes = PART * PANEL * p->bits / 8;
    const uint8_t *weights = p->weights + before / PART * part_bytes;
    const bfloat16 *scales = p->scales + (before >> __builtin_ctzll(p->group)) * PANEL;
    int64_t end = MIN(first + SLAB, p->inputs);
    for (int64_t i = 0; i < end - first; i += p->group, before += p->group)
        __builtin_prefetch(p->scales + ((before + 2 * SLAB) >> __builtin_ctzll(p->group)) * PANEL);
    Prefetch ahead = {weights + SLAB / PART * part_bytes, CEIL_DIV(part_bytes, passes)};
    return (Slab){weights, scales, first, end, p->bits, ahead};
}

// What the 16 codes of a 4-bit weight stand for, with 128 added.
static const Table LEVELS = {83, 94, 101, 107, 113, 117, 122, 126,
                             130, 134, 139, 143, 149, 155, 162, 173};

// Returns vector `v` of a panel's weights for one quad of inputs. In 4 bits, two quads share bytes.
INLINE Ints levels_at(const uint8_t *weights, int64_t quad, int v, const int bits) {
    Bits codes = ((const Bits *)(weights + quad * bits / 8 * 4 * PANEL))[v];
    return bits == 8 ? (Ints)codes : look_up(LEVELS, (Ints)(codes >> quad % 2 * 4 & 0x0f0f0f0f));
}

// Gives a slab 8 bits, so that many rows need not each look its levels up.
INLINE void unpack(Slab *slab, uint8_t *buffer) {
    if (slab->bits == 8) return;
    const uint8_t *from = slab->weights, *end = from + (slab->end - slab->first) * PANEL / 2;
    for (Ints *to = (Ints *)buffer; from < end; from += 4 * PANEL)
        UNROLL for (int quad = 0; quad < 2; quad++)
            UNROLL for (int v = 0; v < PANEL / LANES; v++) *to++ = levels_at(from, quad, v, 4);
    slab->weights = buffer, slab->bits = 8;
}

INLINE void add_scaled(float *totals, Ints sums, float input_scale, const bfloat16 *weight_scales) {
    save(totals, fmadd(to_floats(sums), load_bf16(weight_scales) * input_scale, load(totals)));
}

// Clears some rows' totals before a panel's first slab, and fetches their results before its last.
INLINE void start_rows(const Problem *p, const Slab *slab, float totals[][PANEL], int64_t row, int rows,
                       int64_t panel) {
    for (int r = 0; !slab->first && r < rows; r++)
        UNROLL for (int i = 0; i < PANEL; i += LANES) save(&totals[r][i], splat(0));
    for (int r = 0; slab->end == p->inputs && r < rows; r++)
        UNROLL for (int i = 0; i < PANEL; i += CACHE_LINE / sizeof(float)) {
            int64_t place = (row + r) * p->outputs + panel * PANEL + i;
            __builtin_prefetch(p->out + place, 1);
            if (p->residual) __builtin_prefetch(p->residual + place);
        }
}

// Writes the first `count` columns of a panel's results.
INLINE void write_rows(const Problem *p, float totals[][PANEL], int64_t row, int rows, int64_t column,
                       int64_t count) {
    const float *bias = p->bias, *residual = p->residual, gain = p->gain;
    float *out = p->out;
    for (int64_t r = 0, outputs = p->outputs, place = row * outputs + column; r < rows; r++, place += outputs)
        UNROLL for (int i = 0; i < count; i += LANES) {
            Floats y = load(&totals[r][i]);
            if (bias) y += load_some(bias + column + i, count - i, 0);
            y *= gain;
            if (residual) y += load_some(residual + place + i, count - i, 0);
            save_some(out + place + i, count - i, y);
        }
}

// Writes some rows' results after a panel's last slab.
INLINE void finish_rows(const Problem *p, const Slab *slab, float totals[][PANEL], int64_t row, int rows,
                        int64_t panel) {
    int64_t column = panel * PANEL;
    if (slab->end < p->inputs) return;
    if (column + PANEL <= p->outputs)
        write_rows(p, totals, row, rows, column, PANEL);
    else
        write_rows(p, totals, row, rows, column, p->outputs - column);
}

bool multiply_all(Problem p);
bool suits_amx(const Problem *p);
bool linear_with_amx(Problem *p);
