#include "quantize.h"

enum { MAX_NORM = 178, PART_VECTORS = PART / LANES };

// An input of a group is negated if its index has an odd number of adjacent ones.
static _Alignas(CACHE_LINE) float signs[MAX_GROUP];

__attribute__((constructor)) static void fill_signs(void) {
    for (int i = 0; i < MAX_GROUP; i++) signs[i] = __builtin_parity(i & i >> 1) ? -1 : 1;
}

// The Hadamard transform across `count` vectors, which is a constant.
INLINE void butterflies(Floats *x, const int count) {
    UNROLL for (int distance = 1; distance < count; distance *= 2)
        UNROLL for (int v = 0; v < count; v++) {
            if (v & distance) continue;
            Floats low = x[v], high = x[v + distance];
            x[v] = low + high, x[v + distance] = low - high;
        }
}

// The stages of the transform that combine each `count` floats that lie `stride` apart.
INLINE void combine(float *x, int64_t group, int64_t stride, const int count) {
    for (float *block = x; block < x + group; block += count * stride)
        for (float *first = block; first < block + stride; first += LANES) {
            Floats some[4];
            UNROLL for (int v = 0; v < count; v++) some[v] = load(first + v * stride);
            butterflies(some, count);
            UNROLL for (int v = 0; v < count; v++) save(first + v * stride, some[v]);
        }
}

INLINE void hadamard(const float *from, float *to, int64_t group, const bool negates) {
    for (int64_t i = 0; i < group; i += PART) {
        Floats x[PART_VECTORS];
        UNROLL for (int v = 0; v < PART_VECTORS; v++) {
            x[v] = load(from + i + v * LANES);
            if (negates) x[v] *= load(signs + i + v * LANES);
            UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
                Floats sign = choose((lane_numbers() & distance) != 0, splat(-1), splat(1));
                x[v] = fmadd(x[v], sign, swapped(x[v], distance));
            }
        }
        butterflies(x, PART_VECTORS);
        UNROLL for (int v = 0; v < PART_VECTORS; v++) save(to + i + v * LANES, x[v]);
    }
    int64_t stride = PART;
    for (; 4 * stride <= group; stride *= 4) combine(to, group, stride, 4);
    if (stride < group) combine(to, group, stride, 2);
}

// Lane 0 gets the total of the first pair of every quad, and lane 2 that of the second.
INLINE Floats pair_totals(Floats x) {
    x += swapped(x, 1);
    UNROLL for (int distance = 4; distance < LANES; distance *= 2) x += swapped(x, distance);
    return x;
}

INLINE float group_scale(const float *x, int64_t group, int64_t span) {
    Floats peaks = {0}, longest = {0};
    for (const float *end = x + group; x < end;) {
        Floats squares = {0};
        for (const float *stop = x + span; x < stop; x += PART) {
            Floats part_peaks = {0};
            UNROLL for (int i = 0; i < PART; i += LANES) {
                Floats y = load(x + i);
                part_peaks = larger(part_peaks, larger(absolute(y), absolute(y + swapped(y, 1))));
                squares = fmadd(y, y, squares);
            }
            peaks = larger(peaks, part_peaks);
        }
        longest = larger(longest, pair_totals(squares));
    }
    return MAX(1e-30f, MAX(largest(peaks) / 127, sqrtf(largest(longest)) / MAX_NORM));
}

void quantize(const float *from, int64_t count, int64_t group, int64_t span, InputPart *to, int64_t stride) {
    _Alignas(CACHE_LINE) float rotated[MAX_GROUP];
    int64_t summed_together = NARROW_SUMS ? span : group;
    for (const float *end = from + count; from < end; from += group) {
        hadamard(from, rotated, group, true);
        float scale = group_scale(rotated, group, span), inverse = 1 / scale;
        for (const float *x = rotated; x < rotated + group;) {
            InputPart *first = to;
            Ints sum = {0};
            for (const float *stop = x + summed_together; x < stop; x += PART, to += stride) {
                Ints levels[PART_VECTORS];
                UNROLL for (int v = 0; v < PART_VECTORS; v++)
                    sum += levels[v] = nearest(load(x + v * LANES) * inverse);
                save_32_bytes(to->quads, levels);
            }
            Ints totals = nearest(pair_totals(to_floats(sum)));
            first->offset = offset(totals[0], totals[2]), first->scale = scale;
        }
    }
}

void rotate_back(float *x, int64_t group, float scale) {
    hadamard(x, x, group, false);
    for (int64_t i = 0; i < group; i += LANES) save(x + i, load(x + i) * load(signs + i) * scale);
}
