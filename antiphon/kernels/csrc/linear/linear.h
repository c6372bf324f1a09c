// The types and steps that the vector matmul (linear.c) and the AMX one (linear_amx.c) share.
#pragma once

#include "prepare.h"
#include "quantize.h"
#include "../threads.h"

enum { TASK_WEIGHTS = 64 * 1024 };

// What the 16 codes of a 4-bit weight stand for, with 128 added.
static const Table LEVELS = {83, 94, 101, 107, 113, 117, 122, 126,
                             130, 134, 139, 143, 149, 155, 162, 173};

// Each byte holds a code for each of two quads of inputs.
INLINE Ints levels_of(Bits codes, int quad) {
    return look_up(LEVELS, (Ints)(codes >> 4 * quad & 0x0f0f0f0f));
}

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
    int64_t group, bits;
    const float *bias, *residual;
    Preparation before;
    // The rest are not arguments.
    Taps taps;      // in the place of `x`, for a convolution
    void *rounded;  // the inputs in int8
    int64_t task_panels, tasks_across;
} Problem;

INLINE const InputPart *tap_at(Taps taps, int64_t row, int64_t input) {
    row += input / taps.channels * taps.dilation;
    return taps.rows + (row * taps.channels + input % taps.channels) / PART;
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

bool multiply_all(Problem p);
bool suits_amx(const Problem *p);
bool linear_with_amx(Problem *p);
