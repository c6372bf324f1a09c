// Normalisations and activations of one row, whose width is a multiple of 32.
#pragma once

#include "../vector.h"

enum { AS_IS, GELU, SWIGLU, SILU, RELU, NORM };

typedef struct {
    int64_t kind;
    const float *weight, *bias;  // of a norm; without a bias it is an RMS norm
    double epsilon;
} Preparation;

INLINE int64_t input_width(Preparation how, int64_t width) {
    return how.kind == SWIGLU ? 2 * width : width;
}

// x * Phi(x), with erfc from Abramowitz and Stegun's formula 7.1.26 (error below 1.5e-7).
INLINE Floats gelu(Floats x) {
    Floats z = absolute(x) * 0.70710678f;
    Floats t = 1.f / fmadd(z, splat(0.3275911f), splat(1));
    Floats series = splat(1.061405429f);
    const float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    UNROLL for (int i = 0; i < 4; i++) series = fmadd(series, t, splat(terms[i]));
    Floats tail = 0.5f * series * t * exponential(-z * z);
    return x * choose(x < 0.f, tail, 1.f - tail);
}

INLINE Floats silu(Floats x) {
    Floats decay = exponential(-absolute(x));
    return x * choose(x < 0.f, decay, splat(1)) / (1.f + decay);
}

INLINE void normalize(Preparation how, const float *x, float *out, int64_t width) {
    Floats sum = {0}, squares = {0};
    if (how.bias)
        for (int64_t i = 0; i < width; i += LANES) sum += load(x + i);
    float mean = total(sum) / width;
    for (int64_t i = 0; i < width; i += LANES)
        squares = fmadd(load(x + i) - mean, load(x + i) - mean, squares);
    float scale = 1 / sqrtf(total(squares) / width + (float)how.epsilon);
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
    return out;
}
