// An encoder's attention in 16-bit integers, of which an instruction multiplies twice as many.
//
// Each head's keys and values are first rounded and laid out for `dot2`, which pays because many
// queries then read them. Scores are in units of log 2.
#include <stdlib.h>

#include "attention.h"
#include "../dot.h"
#include "../threads.h"

enum {
    MAX_NORM = 32000,  // of a query or a key, so that their product fits in 32 bits
    // The next three keep the sum of CHUNK weights times values within 32 bits.
    WEIGHT_BITS = 14,
    MAX_VALUE = 1023,
    CHUNK = 128,
    TASK_ROWS = 4 * TILE_ROWS,
};

// One head of one sequence. Its own keys come first, and the shared ones start at the next vector.
typedef struct {
    int64_t count;  // a multiple of TILE_KEYS, with the padding
    float *scales, *biases, *value_scales;
    Ints *keys;    // [count / TILE_KEYS][size / 2][TILE_VECTORS]; a lane has features 2i and 2i + 1
    Ints *values;  // for each tile of features, [count / 2][its vectors]; a lane has keys i and i + LANES
} Head;

typedef struct {
    const Attention *a;
    Head *heads;      // [sequences][heads]
    Head *distances;  // [heads]: keys without values, for the columns of `distance_keys` in use
    int64_t first_column;
} Problem;

INLINE int64_t round_up(int64_t count, int64_t unit) { return CEIL_DIV(count, unit) * unit; }

INLINE int64_t keys_of(const Attention *a, int64_t s) {
    return round_up(round_up(a->lengths[s], LANES) + shared_length(a, s), TILE_KEYS);
}

INLINE Ints paired(Ints low, Ints high) { return (Ints)(((Bits)low & 0xffff) | (Bits)high << 16); }

// Where LANES keys of a head lie in a cache. Only the first `real` of them exist.
typedef struct {
    const void *keys, *values;
    int32_t real;
    float bias;
} Run;

static Run run_at(const Attention *a, int64_t s, int64_t head, int64_t at) {
    Layout layout = a->layout;
    bool own = at < a->lengths[s];
    int32_t position = own ? at : at - round_up(a->lengths[s], LANES);
    int32_t left = (own ? a->lengths[s] : shared_length(a, s)) - position;
    if (left <= 0) return (Run){0};
    int64_t block = position / layout.block_size, offset = position % layout.block_size;
    if (own) block = a->blocks[a->rows[s] * a->blocks_per_row + block];
    int64_t page = page_start(layout, block, head);
    return (Run){element(own ? a->keys : a->shared_keys, page + offset, layout.bf16),
                 element(own ? a->values : a->shared_values, page + offset * layout.size, layout.bf16),
                 MIN(left, LANES), own ? 0 : a->shared_bias * LOG2_E};
}

INLINE void pack_keys(const Head *head, Run run, int64_t at, Layout layout) {
    Ints real = lane_numbers() < run.real;
    Floats features[MAX_HEAD_SIZE], squares = {0}, scale;
    for (int64_t d = 0; d < layout.size; d++) {
        Floats x = run.real ? load_cached(run.keys, d * layout.block_size, layout.bf16) : splat(0);
        features[d] = choose(real, x, splat(0));
        squares = fmadd(features[d], features[d], squares);
    }
    UNROLL for (int i = 0; i < LANES; i++) scale[i] = sqrtf(squares[i]) / MAX_NORM + 1e-30f;
    save(head->scales + at, scale);
    save(head->biases + at, choose(real, splat(run.bias), splat(-INFINITY)));
    Ints *to = head->keys + at / TILE_KEYS * layout.size / 2 * TILE_VECTORS + at % TILE_KEYS / LANES;
    Floats inverse = 1 / scale;
    for (int64_t d = 0; d < layout.size; d += 2, to += TILE_VECTORS)
        *to = paired(nearest(features[d] * inverse), nearest(features[d + 1] * inverse));
}

INLINE Floats value_of(Run run, int key, int64_t d, Layout layout) {
    return key < run.real ? load_cached(run.values, key * layout.size + d, layout.bf16) : splat(0);
}

// A tile of features has TILE_VECTORS vectors, or one where fewer are left.
INLINE int vectors_at(int64_t d, int64_t size) { return d / TILE_KEYS < size / TILE_KEYS ? TILE_VECTORS : 1; }

static void pack_distances(const Problem *p, int64_t h) {
    Layout layout = p->a->layout;
    layout.block_size = p->a->distances;
    for (int64_t at = 0; at < p->distances[h].count; at += LANES) {
        int64_t column = p->first_column + at, index = h * layout.size * layout.block_size + column;
        const char *keys = element(p->a->distance_keys, index, layout.bf16);
        Run run = {keys, .real = column < layout.block_size ? LANES : 0};
        for (int64_t d = 0; d < layout.size; d++)
            __builtin_prefetch(element(keys + CACHE_LINE, d * layout.block_size, layout.bf16));
        pack_keys(&p->distances[h], run, at, layout);
    }
}

static void pack(const void *problem, int64_t task) {
    const Problem *p = problem;
    const Head *head = &p->heads[task];
    if (head >= p->distances) return pack_distances(p, head - p->distances);
    Layout layout = p->a->layout;
    Run runs[head->count / LANES + 1];
    for (int64_t at = 0; at < head->count; at += LANES) {
        runs[at / LANES] = run_at(p->a, task / layout.heads, task % layout.heads, at);
        pack_keys(head, runs[at / LANES], at, layout);
    }
    for (int64_t d = 0; d < layout.size; d += LANES) {
        Floats peaks = splat(1e-30f);
        for (const Run *run = runs; run < runs + head->count / LANES; run++)
            for (int key = 0; key < run->real; key++)
                peaks = larger(peaks, absolute(value_of(*run, key, d, layout)));
        save(head->value_scales + d, peaks / (float)MAX_VALUE);
        Floats inverse = (float)MAX_VALUE / peaks;
        int vectors = vectors_at(d, layout.size), v = d / LANES % vectors;
        Ints *to = head->values + (d / LANES - v) * head->count / 2 + v;
        for (const Run *run = runs; run < runs + head->count / LANES; run += 2)
            for (int key = 0; key < LANES; key++, to += vectors)
                *to = paired(nearest(value_of(run[0], key, d, layout) * inverse),
                             nearest(value_of(run[1], key, d, layout) * inverse));
    }
}

typedef struct {
    _Alignas(CACHE_LINE) int32_t pairs[TILE_ROWS][MAX_HEAD_SIZE / 2];
    float scales[TILE_ROWS];  // of their scores
} Queries;

// Rounds one head of these tokens' queries to int16, after adding any bias.
static void round_queries(const Attention *a, const int64_t *tokens, int64_t h, const float *bias,
                          Queries *to) {
    int64_t size = a->layout.size;
    for (int r = 0; r < TILE_ROWS; r++) {
        Floats query[MAX_HEAD_SIZE / LANES], squares = {0};
        for (int64_t v = 0, d = h * size; v < size / LANES; v++, d += LANES) {
            query[v] = load(a->qkv + tokens[r] * a->width + d) + (bias ? load(bias + d) : splat(0));
            squares = fmadd(query[v], query[v], squares);
        }
        float scale = sqrtf(total(squares)) / MAX_NORM + 1e-30f;
        for (int64_t v = 0; v < size / LANES; v++)
            ((Halves *)to->pairs[r])[v] = low_halves((Bits)nearest(query[v] * (1 / scale)));
        to->scales[r] = scale * LOG2_E / sqrtf(size);
    }
}

// Sums [TILE_ROWS][vectors] of `count` pairs. The left rows are `stride` apart.
INLINE void multiply(Ints sums[][TILE_VECTORS], const int32_t *left, const int64_t stride, const Ints *right,
                     int64_t count, const int vectors) {
    UNROLL for (int r = 0; r < TILE_ROWS; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat_int(0);
    for (const int32_t *end = left + count; left < end; left += 4)
        UNROLL for (int i = 0; i < 4; i++, right += vectors) {
            Ints pairs[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) pairs[v] = right[v];
            UNROLL for (int r = 0; r < TILE_ROWS; r++) dot2_row(sums[r], pairs, left[r * stride + i], vectors);
        }
}

// Scores a tile of queries against `count` keys from `first` on. Both are whole tiles of keys.
static void score_keys(const Head *head, const Queries *queries, int64_t size, int64_t first, int64_t count,
                       float scores[TILE_ROWS][count]) {
    for (int64_t at = first; at < first + count; at += TILE_KEYS) {
        Ints sums[TILE_ROWS][TILE_VECTORS];
        const Ints *keys = head->keys + at / LANES * size / 2;
        multiply(sums, queries->pairs[0], MAX_HEAD_SIZE / 2, keys, size / 2, TILE_VECTORS);
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            int64_t key = at + v * LANES;
            Floats scale = load(head->scales + key), bias = load(head->biases + key);
            UNROLL for (int r = 0; r < TILE_ROWS; r++)
                save(&scores[r][key - first], fmadd(to_floats(sums[r][v]), scale * queries->scales[r], bias));
        }
    }
}

// 2^(x + WEIGHT_BITS) to the nearest integer, in the low half of each lane, for x up to 0.
INLINE Ints weight_of(Floats x) {
    const float shift = 0x1.8p23f + 127 + WEIGHT_BITS;  // leaves a power's exponent in the low bits
    x = larger(x, splat(-2 - WEIGHT_BITS));
    Floats shifted = x + shift, rest = x - (shifted - shift), series = splat(0.05500893f);
    const float terms[] = {0.24221097f, 0.69328290f, 1.f};
    UNROLL for (int i = 0; i < 3; i++) series = fmadd(series, rest, splat(terms[i]));
    return (Ints)fmadd(series, (Floats)((Bits)shifted << 23), splat(0x1.8p23f));
}

// The weights of a tile of queries for CHUNK keys, in pairs.
typedef int32_t Weights[TILE_ROWS][CHUNK / 2];

// Turns one query's scores into pairs of weights, and returns the total of those.
INLINE float softmax(const float *scores, Weights *weights, int r, int64_t count) {
    Floats peaks = splat(-INFINITY);
    for (int64_t at = 0; at < count; at += 2 * LANES)
        peaks = larger(peaks, larger(load(scores + at), load(scores + at + LANES)));
    float peak = largest(peaks);
    Ints sum = {0};
    for (uint64_t at = 0; at < (uint64_t)count; at += 2 * LANES) {
        Ints pairs = paired(weight_of(load(scores + at) - peak), weight_of(load(scores + at + LANES) - peak));
        *(Ints *)&weights[at / CHUNK][r][at % CHUNK / 2] = pairs;
        sum = dot2(sum, pairs, splat_int(0x00010001));
    }
    return total(to_floats(sum));
}

INLINE void add_values(const Head *head, Weights *weights, float out[][MAX_HEAD_SIZE], int64_t d,
                       const int vectors) {
    for (int64_t at = 0; at < head->count; at += CHUNK) {
        Ints sums[TILE_ROWS][TILE_VECTORS];
        const Ints *values = head->values + (d / LANES * head->count + at * vectors) / 2;
        multiply(sums, weights[at / CHUNK][0], CHUNK / 2, values, MIN(CHUNK, head->count - at) / 2, vectors);
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < vectors; v++) {
                float *to = &out[r][d + v * LANES];
                save(to, (at ? load(to) : splat(0)) + to_floats(sums[r][v]));
            }
    }
}

// Adds what each key's distance from its query scores. A tile meets only a band of the distances.
static void add_distances(const Problem *p, int64_t s, int64_t h, const int64_t *tokens, int64_t count,
                          float scores[TILE_ROWS][count]) {
    const Attention *a = p->a;
    int64_t length = round_up(a->lengths[s], LANES), columns[TILE_ROWS];  // of each query's first key
    for (int r = 0; r < TILE_ROWS; r++) columns[r] = a->own - position_of(a, s, tokens[r]) - p->first_column;
    int64_t first = columns[TILE_ROWS - 1] / TILE_KEYS * TILE_KEYS;
    int64_t width = round_up(columns[0] + length, TILE_KEYS) - first;
    _Alignas(CACHE_LINE) float band[TILE_ROWS][width];
    Queries queries;
    round_queries(a, tokens, h, a->distance_bias, &queries);
    score_keys(&p->distances[h], &queries, a->layout.size, first, width, band);
    for (int r = 0; r < TILE_ROWS; r++)
        for (int64_t at = 0; at < length; at += LANES)
            save(&scores[r][at], load(&scores[r][at]) + load(&band[r][columns[r] - first + at]));
}

// A tile that runs past the sequence's end repeats its last token.
static void attend_tile(const Problem *p, const Head *head, int64_t s, int64_t h, int64_t top) {
    const Attention *a = p->a;
    int64_t size = a->layout.size, count = head->count, tokens[TILE_ROWS];
    _Alignas(CACHE_LINE) float scores[TILE_ROWS][count], out[TILE_ROWS][MAX_HEAD_SIZE];
    _Alignas(CACHE_LINE) Weights weights[CEIL_DIV(count, CHUNK)];
    float totals[TILE_ROWS];
    Queries queries;
    for (int r = 0; r < TILE_ROWS; r++) tokens[r] = MIN(top + r, a->starts[s + 1] - 1);
    round_queries(a, tokens, h, NULL, &queries);
    score_keys(head, &queries, size, 0, count, scores);
    if (a->distance_keys) add_distances(p, s, h, tokens, count, scores);
    for (int r = 0; r < TILE_ROWS; r++) totals[r] = softmax(scores[r], weights, r, count);
    int64_t d = 0;
    for (; d + TILE_KEYS <= size; d += TILE_KEYS) add_values(head, weights, out, d, TILE_VECTORS);
    for (; d < size; d += LANES) add_values(head, weights, out, d, 1);
    for (int r = 0; r < TILE_ROWS; r++)
        for (d = 0; d < size; d += LANES)
            save(a->out + (tokens[r] * a->heads + h) * size + d,
                 load(&out[r][d]) * load(head->value_scales + d) * (1 / totals[r]));
}

INLINE int64_t tasks_per_head(const Attention *a, int64_t s) {
    return CEIL_DIV(a->starts[s + 1] - a->starts[s], TASK_ROWS);
}

static void attend_rows(const void *problem, int64_t task) {
    const Problem *p = problem;
    const Attention *a = p->a;
    int64_t s = 0, size = a->layout.size;
    while (task >= tasks_per_head(a, s) * a->heads) task -= tasks_per_head(a, s++) * a->heads;
    int64_t h = task / tasks_per_head(a, s), top = a->starts[s] + task % tasks_per_head(a, s) * TASK_ROWS;
    const Head *head = &p->heads[s * a->layout.heads + h / (a->heads / a->layout.heads)];
    for (int64_t token = top; token < MIN(top + TASK_ROWS, a->starts[s + 1]); token++)
        if (!head->count)
            memset(a->out + (token * a->heads + h) * size, 0, size * sizeof(float));
        else if ((token - top) % TILE_ROWS == 0)
            attend_tile(p, head, s, h, token);
}

// Lays a head of `count` keys out at `*next`, which it moves on.
INLINE Head head_at(float **next, int64_t count, int64_t size) {
    float *at = *next;
    Ints *keys = (Ints *)(at + 2 * count + size);
    *next += count * (2 + size) + size;
    return (Head){count, at, at + count, at + 2 * count, keys, keys + count / LANES * size / 2};
}

bool attend_int16(const Attention *a) {
    int64_t size = a->layout.size, own_heads = a->sequences * a->layout.heads;
    int64_t keys = 0, tasks = 0, max_keys = 0, max_queries = 0;
    for (int64_t s = 0; s < a->sequences; s++) {
        keys += keys_of(a, s) * a->layout.heads, tasks += tasks_per_head(a, s) * a->heads;
        max_keys = MAX(max_keys, a->lengths[s]);
        max_queries = MAX(max_queries, a->starts[s + 1] - a->starts[s]);
    }
    int64_t first_column = (a->own + 1 - max_keys) / LANES * LANES;
    int64_t columns = round_up(a->own + max_queries + LANES - first_column, TILE_KEYS);
    int64_t heads = own_heads + (a->distance_keys ? a->heads : 0);
    int64_t floats = (keys + (heads - own_heads) * columns) * (2 + size) + heads * size;
    int64_t bytes = round_up(floats * sizeof(float) + heads * sizeof(Head) + 1, CACHE_LINE);
    float *memory = aligned_alloc(CACHE_LINE, bytes), *next = memory;
    if (!memory) return false;
    Problem p = {a, (Head *)(memory + floats), (Head *)(memory + floats) + own_heads, first_column};
    for (int64_t i = 0; i < heads; i++)
        p.heads[i] = head_at(&next, i < own_heads ? keys_of(a, i / a->layout.heads) : columns, size);
    run_tasks(pack, &p, heads);
    run_tasks(attend_rows, &p, tasks);
    free(memory);
    return true;
}
