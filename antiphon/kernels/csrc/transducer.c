// A transducer's greedy search. See `Head.greedy_search`, which is its reference.
// The paths step together, so that they share each read of the weights. A prediction is computed
// once for each token, and serves all the blanks that follow it.
#include <stdlib.h>

#include "run.h"
#include "sample.h"
#include "vector.h"

typedef struct {
    int32_t frame, end, unfed, stalled;
} Cursor;

typedef struct {
    float token, duration, logprob;
} Step;

typedef struct {
    const float *frames;
    const Cursor *cursors;
    float *states;  // [paths][the prediction, then each layer's hidden and cell rows]
    const float *penalties;
    Step *steps;  // [max_steps][paths]
    int64_t paths, max_steps;
    const float *embedding;
    const Call *linears;  // each layer's two, then the prediction's and the joint's
    int64_t layers, width, vocabulary, blank, max_symbols;
    const int32_t *durations;
    int64_t duration_count;
} Problem;

// Makes a call of `linear` whose first three arguments were left open.
static bool project(Call call, const float *x, float *out, int64_t rows) {
    call.arguments[0] = (intptr_t)x, call.arguments[1] = (intptr_t)out, call.arguments[2] = rows;
    return run(&call, 1);
}

INLINE Floats logistic(Floats x) { return 1 / (1 + exponential(-larger(x, splat(-80)))); }
INLINE Floats hyperbolic_tangent(Floats x) { return 2 * logistic(2 * x) - 1; }

// Updates an LSTM's cell and hidden rows. The gates are the sum of `a` and `b`.
static void update_cell(const float *a, const float *b, float *hidden, float *cell, int64_t width) {
    for (int64_t i = 0; i < width; i += LANES) {
        Floats gates[4];
        UNROLL for (int g = 0; g < 4; g++)
            gates[g] = load(a + g * width + i) + load(b + g * width + i);
        Floats next = logistic(gates[1]) * load(cell + i) +
                      logistic(gates[0]) * hyperbolic_tangent(gates[2]);
        save(cell + i, next);
        save(hidden + i, logistic(gates[3]) * hyperbolic_tangent(next));
    }
}

INLINE float *state_row(const Problem *p, int64_t path, int64_t row) {
    return p->states + (path * (1 + 2 * p->layers) + row) * p->width;
}

// Feeds these paths their last tokens. `x` and `out` have room for a row and two rows of gates each.
static bool predict(const Problem *p, const Cursor *cursors, const int32_t *paths, int64_t count,
                    float *x, float *out) {
    int64_t width = p->width, bytes = width * sizeof(float), gates = 4 * width;
    float *recurrent = out + count * gates;
    for (int64_t i = 0; i < count; i++)
        memcpy(x + i * width, p->embedding + cursors[paths[i]].unfed * width, bytes);
    for (int64_t layer = 0; layer < p->layers; layer++) {
        if (!project(p->linears[2 * layer], x, out, count)) return false;
        for (int64_t i = 0; i < count; i++)
            memcpy(x + i * width, state_row(p, paths[i], 1 + 2 * layer), bytes);
        if (!project(p->linears[2 * layer + 1], x, recurrent, count)) return false;
        for (int64_t i = 0; i < count; i++) {
            float *hidden = state_row(p, paths[i], 1 + 2 * layer);
            update_cell(out + i * gates, recurrent + i * gates, hidden, hidden + width, width);
            memcpy(x + i * width, hidden, bytes);
        }
    }
    if (!project(p->linears[2 * p->layers], x, out, count)) return false;
    for (int64_t i = 0; i < count; i++) memcpy(state_row(p, paths[i], 0), out + i * width, bytes);
    return true;
}

// Returns the index of the first highest sum of a logit and its penalty, if there are penalties.
static int64_t argmax(const float *logits, const float *penalties, int64_t count) {
    int64_t best = 0;
    float peak = -INFINITY;
    for (int64_t i = 0; i < count; i += LANES) {
        Floats x = load_some(logits + i, count - i, -INFINITY);
        if (penalties) x += load_some(penalties + i, count - i, 0);
        if (!(largest(x) > peak)) continue;
        for (int lane = 0; lane < LANES; lane++)
            if (x[lane] > peak) peak = x[lane], best = i + lane;
    }
    return best;
}

static Step take_step(const Problem *p, int64_t path, Cursor *cursor, const float *logits) {
    int32_t token = argmax(logits, p->penalties + path * p->vocabulary, p->vocabulary), duration = 0;
    if (p->duration_count)
        duration = p->durations[argmax(logits + p->vocabulary, NULL, p->duration_count)];
    bool is_blank = token == p->blank;
    int32_t skip = MAX(duration, is_blank || cursor->stalled + 1 >= p->max_symbols);
    cursor->frame += skip;
    cursor->stalled = skip ? 0 : cursor->stalled + 1;
    cursor->unfed = is_blank ? -1 : token;
    float scores[3];
    score_logits(logits, p->vocabulary, token, scores);
    return (Step){token, duration, scores[0]};
}

static bool search(const Problem *p, Cursor *cursors, int32_t *paths, float *x, float *out) {
    int64_t width = p->width, outputs = p->vocabulary + p->duration_count;
    for (Step *steps = p->steps; steps < p->steps + p->max_steps * p->paths; steps += p->paths) {
        int64_t count = 0;
        for (int64_t i = 0; i < p->paths; i++)
            if (cursors[i].frame < cursors[i].end && cursors[i].unfed >= 0) paths[count++] = i;
        if (count && !predict(p, cursors, paths, count, x, out)) return false;

        count = 0;
        for (int64_t i = 0; i < p->paths; i++) {
            steps[i] = (Step){.token = -1};
            if (cursors[i].frame >= cursors[i].end) continue;
            const float *frame = p->frames + cursors[i].frame * width, *prediction = state_row(p, i, 0);
            for (int64_t k = 0; k < width; k++) x[count * width + k] = frame[k] + prediction[k];
            paths[count++] = i;
        }
        if (count && !project(p->linears[2 * p->layers + 1], x, out, count)) return false;
        for (int64_t i = 0; i < count; i++)
            steps[paths[i]] = take_step(p, paths[i], cursors + paths[i], out + i * outputs);
    }
    return true;
}

bool greedy_search(const void *arguments) {
    const Problem *p = arguments;
    int64_t outputs = MAX(8 * p->width, p->vocabulary + p->duration_count);
    Cursor *cursors = malloc(p->paths * sizeof(Cursor));
    int32_t *paths = malloc(p->paths * sizeof(int32_t));
    float *x = malloc(p->paths * (p->width + outputs) * sizeof(float));
    bool done = cursors && paths && x;
    if (done) {
        memcpy(cursors, p->cursors, p->paths * sizeof(Cursor));
        done = search(p, cursors, paths, x, x + p->paths * p->width);
    }
    free(cursors), free(paths), free(x);
    return done;
}
