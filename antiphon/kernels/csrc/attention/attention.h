// The arguments of attend.c and attend_int16.c. See `Kernels.attend`.
#pragma once

#include "pages.h"

enum { FULL, CAUSAL, INT16 };  // as in cpu.py
enum {
    TILE_ROWS = 6,
    TILE_VECTORS = REGISTERS == 32 ? 4 : 2,
    TILE_KEYS = TILE_VECTORS * LANES,
    MAX_HEAD_SIZE = 256,
};

typedef struct {
    const float *qkv;
    float *out;
    int64_t width, heads;
    const void *keys, *values;
    Layout layout;
    int64_t sequences;
    const int32_t *starts, *lengths, *rows, *blocks;
    int64_t blocks_per_row, mode, window;
    const void *shared_keys, *shared_values;
    const int32_t *shared_lengths;
    double shared_bias;
    const float *relative;  // in float32 alone
    int64_t distances, own;
    const void *distance_keys;  // in int16 alone, in the place of `relative`
    const float *distance_bias;
} Attention;

INLINE int32_t shared_length(const Attention *p, int64_t sequence) {
    return p->shared_lengths && p->lengths[sequence] ? p->shared_lengths[sequence] : 0;
}

INLINE int64_t position_of(const Attention *p, int64_t sequence, int64_t token) {
    return p->lengths[sequence] - (p->starts[sequence + 1] - token);
}

bool attend_int16(const Attention *p);
