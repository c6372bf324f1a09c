// A convolution over time as a quantised matmul. See `Kernels.conv1d`.
// Each row is prepared and rounded once, and the matmul then gathers it for every tap.
#include <stdlib.h>

#include "linear.h"
#include "../run.h"

enum {
    GROUP = 128,  // as `CONV_CHANNELS` in cpu.py
    ROUNDED_ROWS = 32,  // in a task
    GATHERED_ROWS = 1024,  // at a time, so that their taps stay in the cache
};

typedef struct {
    const float *x;
    float *out;
    int64_t rows, channels, outputs, taps, dilation;
    const uint8_t *weights;
    const bfloat16 *scales;
    const float *bias, *residual;
    const float *scale, *shift, *frequency;
    double slope;
    InputPart *rounded;  // not an argument
} Convolution;

// sin(x)^2 has a period of pi, so the sine's Taylor series is needed only up to pi / 2.
INLINE Floats sine_squared(Floats x) {
    Floats rest = fmadd(to_floats(nearest(x * 0.318309886f)), splat(-3.14159265f), x);
    Floats series = splat(1.f / 362880);
    const float terms[] = {-1.f / 5040, 1.f / 120, -1.f / 6, 1.f};
    UNROLL for (int i = 0; i < 4; i++) series = fmadd(series, rest * rest, splat(terms[i]));
    return series * rest * (series * rest);
}

INLINE Floats modulated(const Convolution *c, Floats x, int64_t channel) {
    if (c->scale) x = fmadd(x, load(c->scale + channel), load(c->shift + channel));
    if (!c->frequency) return choose(x < 0.f, x * (float)c->slope, x);
    Floats frequency = load(c->frequency + channel);
    return x + sine_squared(x * frequency) / frequency;
}

static void round_rows(const void *problem, int64_t task) {
    const Convolution c = *(const Convolution *)problem;
    float group[GROUP];
    for (int64_t row = task * ROUNDED_ROWS; row < MIN((task + 1) * ROUNDED_ROWS, c.rows); row++)
        for (int64_t first = 0; first < c.channels; first += GROUP) {
            int64_t place = row * c.channels + first;
            for (int i = 0; i < GROUP; i += LANES)
                save(group + i, modulated(&c, load(c.x + place + i), first + i));
            quantize(group, GROUP, GROUP, PART, c.rounded + place / PART, 1);
        }
}

bool conv1d(const void *arguments) {
    Convolution c = *(const Convolution *)arguments;
    int64_t parts = c.channels / PART, padding = c.taps / 2 * c.dilation;
    InputPart *padded = calloc((c.rows + 2 * padding) * parts, sizeof(InputPart));
    if (!padded) return false;
    c.rounded = padded + padding * parts;
    run_tasks(round_rows, &c, CEIL_DIV(c.rows, ROUNDED_ROWS));
    bool done = true;
    for (int64_t top = 0; done && top < c.rows; top += GATHERED_ROWS)
        done = multiply_all((Problem){
            .out = c.out + top * c.outputs,
            .rows = MIN(GATHERED_ROWS, c.rows - top),
            .inputs = c.taps * c.channels,
            .outputs = c.outputs,
            .weights = c.weights,
            .scales = c.scales,
            .group = GROUP,
            .span = PART,
            .bits = 8,
            .bias = c.bias,
            .residual = c.residual ? c.residual + top * c.outputs : NULL,
            .gain = 1,
            .taps = {padded + top * parts, c.channels, c.dilation},
        });
    free(padded);
    return done;
}
