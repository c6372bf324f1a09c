// A group of inputs, rotated and rounded to int8. See quantization.py.
#pragma once

#include "../dot.h"

enum { PART = 32, PANEL = 32, MAX_GROUP = 128, MAX_NORM = 179 };

typedef struct {
    int32_t quads[PART / 4];
    int32_t offset;  // without narrow sums, a group's first part has the whole group's
    float scale;     // in a group's first part
} InputPart;

// Bit i is set if input i of a group is negated: if i has an odd number of adjacent ones.
static const uint32_t NEGATED[] = {0x4748b848, 0xb8b7b848, 0x4748b848, 0x474847b7};

// Applies those signs to vector `v` of a group.
INLINE Floats negated(Floats x, int v) {
    Bits signs = (Bits)splat_int(NEGATED[v * LANES / 32] >> v * LANES % 32);
    return (Floats)((Bits)x ^ signs >> (Bits)lane_numbers() << 31);
}

INLINE void hadamard(Floats *x, const int vectors) {
    UNROLL for (int v = 0; v < vectors; v++) {
        UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
            Floats sign = choose((lane_numbers() & distance) != 0, splat(-1), splat(1));
            x[v] = fmadd(x[v], sign, swapped(x[v], distance));
        }
    }
    UNROLL for (int distance = 1; distance < vectors; distance *= 2)
        UNROLL for (int v = 0; v < vectors; v++) {
            if (v & distance) continue;
            Floats low = x[v], high = x[v + distance];
            x[v] = low + high, x[v + distance] = low - high;
        }
}

INLINE float group_scale(const Floats *x, const int vectors) {
    Floats peaks = {0};
    float squared_length = 0;
    UNROLL for (int first = 0; first < vectors; first += PART / LANES) {
        Floats squares = {0};
        UNROLL for (int v = first; v < first + PART / LANES; v++) {
            peaks = larger(peaks, larger(absolute(x[v]), absolute(x[v] + swapped(x[v], 1))));
            squares = fmadd(x[v], x[v], squares);
        }
        Quad sums = fold(squares);
        squared_length = MAX(squared_length, MAX(sums[0] + sums[1], sums[2] + sums[3]));
    }
    return MAX(1e-30f, MAX(largest(peaks) / 127, sqrtf(squared_length) / MAX_NORM));
}

// `group` is a constant wherever this is inlined. Its parts are written `stride` apart.
INLINE void quantize_group(const float *from, InputPart *to, int stride, const int group) {
    Floats x[MAX_GROUP / LANES], sum = {0};
    UNROLL for (int v = 0; v < group / LANES; v++) x[v] = negated(load(from + v * LANES), v);
    hadamard(x, group / LANES);
    float scale = group_scale(x, group / LANES), inverse = 1 / scale;
    UNROLL for (int part = group / PART - 1; part >= 0; part--) {
        InputPart *own = to + part * stride;
        if (NARROW_SUMS) sum = splat(0);
        UNROLL for (int i = 0; i < PART; i += LANES) {
            Ints levels = nearest(x[(part * PART + i) / LANES] * inverse);
            *(Bytes *)((int8_t *)own->quads + i) = to_bytes(levels);
            sum += to_floats(levels);
        }
        if (part && !NARROW_SUMS) continue;
        Quad totals = fold(sum);
        own->offset = offset(totals[0] + totals[1], totals[2] + totals[3]), own->scale = scale;
    }
}
