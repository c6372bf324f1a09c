// Choosing and scoring tokens, without sorting. See `Kernels.sample` and `Kernels.score`.
#include <stdlib.h>

#include "run.h"
#include "sample.h"
#include "threads.h"
#include "vector.h"

typedef struct {
    float temperature, top_k, top_p, min_p, uniform;
} Draw;

typedef struct {
    const float *logits;
    int64_t rows, width;
    const Draw *draws;
    int32_t *tokens;
    float *out;  // each row's weights when sampling, and its three numbers when scoring
} Problem;

// The highest logit, or NaN if there is one.
static float max_of(const float *logits, int64_t width) {
    Floats peaks = splat(-INFINITY);
    Ints broken = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        Floats x = load_some(logits + i, width - i, -INFINITY);
        peaks = larger(peaks, x), broken |= x != x;
    }
    return total(to_floats(broken)) ? NAN : largest(peaks);
}

static int32_t index_of(const float *logits, int64_t width, float value) {
    enum { STRIDE = 256 };
    int64_t i = 0;
    while (i + STRIDE < width && max_of(logits + i, STRIDE) < value) i += STRIDE;
    while (logits[i] != value) i++;
    return i;
}

// The sum, or the number, of the weights that reach `threshold`.
static float measure(const float *weights, int64_t width, float threshold, bool count) {
    Floats sum = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        Floats w = load(weights + i);
        sum += choose(w >= threshold, count ? splat(1) : w, splat(0));
    }
    return total(sum);
}

// The highest threshold, from `threshold` up to 1, whose measure is still `wanted`.
// Positive floats are ordered like their bits, so the bisection is exact.
static float raise_threshold(const float *weights, int64_t width, float threshold, float wanted, bool count) {
    union { float value; int32_t bits; } low = {threshold}, high = {1}, middle;
    while (low.bits < high.bits) {
        middle.bits = low.bits + (high.bits - low.bits + 1) / 2;
        if (measure(weights, width, middle.value, count) >= wanted)
            low = middle;
        else
            high.bits = middle.bits - 1;
    }
    return low.value;
}

INLINE int64_t padded(int64_t width) { return CEIL_DIV(width, LANES) * LANES; }

static void sample_row(const void *problem, int64_t row) {
    const Problem *p = problem;
    int64_t width = p->width;
    const float *logits = p->logits + row * width;
    Draw draw = p->draws[row];
    float peak = max_of(logits, width);
    p->tokens[row] = isfinite(peak) ? index_of(logits, width, peak) : -1;
    if (draw.temperature == 0 || !isfinite(peak)) return;

    float *weights = p->out + row * padded(width), threshold = MAX(draw.min_p, 1e-36f);
    for (int64_t i = 0; i < width; i += LANES) {
        Floats below = load_some(logits + i, width - i, -INFINITY) - peak;
        save(weights + i, exponential(below / draw.temperature));
    }
    if (draw.top_k > 0) threshold = raise_threshold(weights, width, threshold, draw.top_k, true);
    if (draw.top_p < 1) {
        float wanted = draw.top_p * measure(weights, width, threshold, false);
        threshold = raise_threshold(weights, width, threshold, wanted, false);
    }
    double left = draw.uniform * measure(weights, width, threshold, false);
    for (int64_t i = 0; i < width && left >= 0; i++)
        if (weights[i] >= threshold) left -= weights[i], p->tokens[row] = i;
}

bool sample(const void *arguments) {
    Problem p = *(const Problem *)arguments;
    if (!(p.out = malloc((p.rows * padded(p.width) + 1) * sizeof(float)))) return false;
    run_tasks(sample_row, &p, p.rows);
    free(p.out);
    return true;
}

void score_logits(const float *logits, int64_t width, int32_t token, float out[3]) {
    float peak = max_of(logits, width), chosen = logits[MAX(token, 0)];
    Floats sum = {0};
    Ints above = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        Floats x = load_some(logits + i, width - i, -INFINITY);
        sum += exponential(x - peak), above -= x > chosen;
    }
    float divisor = peak + logf(total(sum));
    out[0] = chosen - divisor, out[1] = total(to_floats(above)) + 1, out[2] = divisor;
}

static void score_row(const void *problem, int64_t row) {
    const Problem *p = problem;
    score_logits(p->logits + row * p->width, p->width, p->tokens[row], p->out + 3 * row);
}

bool score(const void *arguments) {
    const Problem *p = arguments;
    run_tasks(score_row, p, p->rows);
    return true;
}
