// The strided convolutions of an image whose points are rows of channels. See `Kernels.downsample`.
// A first convolution's large output is never stored: each task computes the three lines that it reads.
#include "run.h"
#include "threads.h"
#include "vector.h"

enum { SIDE = 3 };

typedef struct {
    const float *weight, *bias;
    const int32_t *taps;
} Strided;

typedef struct {
    const float *x;
    float *out;
    int64_t times, bins, channels;  // the times are the output's, and the bins are the input's
    Strided first, last;
} Problem;

// Each line below has a point of padding before it, and one after.

// Computes a vector of the first convolution's channels along one line, and rectifies it.
INLINE void first_line(const Problem *p, int64_t bins, float lines[SIDE][p->bins + 2], int64_t channel,
                       Floats *out) {
    Floats weights[SIDE * SIDE], bias = load(p->first.bias + channel);
    UNROLL for (int t = 0; t < SIDE * SIDE; t++) weights[t] = load(p->first.weight + t * p->channels + channel);
    for (int64_t bin = 0; bin < bins; bin++) {
        Floats sum = bias;
        UNROLL for (int t = 0; t < SIDE * SIDE; t++)
            sum = fmadd(splat(lines[t / SIDE][2 * bin + t % SIDE]), weights[t], sum);
        out[bin] = larger(splat(0), sum);
    }
}

static void downsample_line(const void *problem, int64_t time) {
    const Problem p = *(const Problem *)problem;
    const int32_t *taps = p.last.taps + time * SIDE;
    int64_t bins = p.first.taps ? CEIL_DIV(p.bins, 2) : p.bins, out_bins = CEIL_DIV(bins, 2);
    float image[SIDE][SIDE][p.bins + 2];  // the lines from which each of `lines` is computed
    _Alignas(CACHE_LINE) Floats lines[SIDE][bins + 2];
    memset(image, 0, sizeof image), memset(lines, 0, sizeof lines);
    for (int t = 0; p.first.taps && t < SIDE * SIDE; t++) {
        int32_t line = taps[t / SIDE] < 0 ? -1 : p.first.taps[taps[t / SIDE] * SIDE + t % SIDE];
        if (line >= 0) memcpy(&image[t / SIDE][t % SIDE][1], p.x + line * p.bins, p.bins * sizeof(float));
    }
    for (int64_t channel = 0; channel < p.channels; channel += LANES) {
        for (int i = 0; i < SIDE; i++) {
            if (taps[i] >= 0 && p.first.taps) first_line(&p, bins, image[i], channel, &lines[i][1]);
            for (int64_t bin = 0; taps[i] >= 0 && !p.first.taps && bin < bins; bin++)
                lines[i][bin + 1] = larger(splat(0), load(p.x + (taps[i] * bins + bin) * p.channels + channel));
        }
        for (int64_t bin = 0; bin < out_bins; bin++) {
            Floats sum = load(p.last.bias + channel);
            UNROLL for (int t = 0; t < SIDE * SIDE; t++) {
                Floats weight = load(p.last.weight + t * p.channels + channel);
                sum = fmadd(lines[t / SIDE][2 * bin + t % SIDE], weight, sum);
            }
            save(p.out + (time * out_bins + bin) * p.channels + channel, sum);
        }
    }
}

bool downsample(const void *arguments) {
    const Problem *p = arguments;
    run_tasks(downsample_line, p, p->times);
    return true;
}
