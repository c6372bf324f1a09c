// Normalisations and activations of one row, whose width is a multiple of 32.
#pragma once

#include "../vector.h"

enum { AS_IS, GELU, SWIGLU, SILU, RELU, GLU, NORM };

typedef struct {
    int64_t kind;
    const float *weight, *bias;  // of a norm; without a bias it is an RMS norm
    double epsilon;
} Preparation;

INLINE int64_t input_width(Preparation how, int64_t width) {
    return how.kind == SWIGLU || how.kind == GLU ? 2 * width : width;
}

// x / (1 + 2^exponent). The exponent is capped, as a denormal result would slow all that follows.
INLINE Floats damped(Floats x, Floats exponent) {
    return x / (1.f + power_of_two(smaller(splat(40), exponent)));
}

INLINE Floats silu(Floats x) { return damped(x, x * -LOG2_E); }

// x * Phi(x), as max(x, 0) - |x| * Phi(-|x|). The series is fitted to the last factor's log 2,
// and the result errs by about 1e-7.
INLINE Floats gelu(Floats x) {
    Floats size = smaller(splat(6), absolute(x)), series = splat(2.92872744e-5f);
    const float terms[] = {-7.34419229e-4f, 7.96019623e-3f, -5.32132365e-2f,
                           -0.458931886f,   -1.15114338f,   -1.f};
    UNROLL for (int i = 0; i < 6; i++) series = fmadd(series, size, splat(terms[i]));
    return fmadd(-size, power_of_two(series), larger(splat(0), x));
}

INLINE void normalize(Preparation how, const float *x, float *out, int64_t width) {
    enum { CHAINS = 32 / LANES };  // sums that do not wait for one another
    Floats sums[CHAINS] = {0}, squares[CHAINS] = {0};
    for (int64_t i = 0; how.bias && i < width; i += 32)
        UNROLL for (int v = 0; v < CHAINS; v++) sums[v] += load(x + i + v * LANES);
    UNROLL for (int v = 1; v < CHAINS; v++) sums[0] += sums[v];
    float mean = total(sums[0]) / width;
    for (int64_t i = 0; i < width; i += 32)
        UNROLL for (int v = 0; v < CHAINS; v++) {
            Floats centred = load(x + i + v * LANES) - mean;
            squares[v] = fmadd(centred, centred, squares[v]);
        }
    UNROLL for (int v = 1; v < CHAINS; v++) squares[0] += squares[v];
    float scale = 1 / sqrtf(total(squares[0]) / width + (float)how.epsilon);
    for (int64_t i = 0; i < width; i += LANES) {
        Floats scaled = (load(x + i) - mean) * scale * load(how.weight + i);
        if (how.bias) scaled += load(how.bias + i);
        save(out + i, scaled);
    }
}

// Returns the prepared row: `out`, or `x` itself if there is nothing to do.
INLINE const float *prepare_row(Preparation how, const float *x, float *out, int64_t width) {
    if (how.kind == AS_IS) return x;
    if (how.kind == NORM) normalize(how, x, out, width);
    if (how.kind == GELU)
        for (int64_t i = 0; i < width; i += LANES) save(out + i, gelu(load(x + i)));
    if (how.kind == SILU)
        for (int64_t i = 0; i < width; i += LANES) save(out + i, silu(load(x + i)));
    if (how.kind == RELU)
        for (int64_t i = 0; i < width; i += LANES) save(out + i, larger(splat(0), load(x + i)));
    if (how.kind == SWIGLU)
        for (int64_t i = 0; i < width; i += LANES)
            save(out + i, silu(load(x + i)) * load(x + width + i));
    if (how.kind == GLU)
        for (int64_t i = 0; i < width; i += LANES)
            save(out + i, damped(load(x + i), load(x + width + i) * -LOG2_E));
    return out;
}
