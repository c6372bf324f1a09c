// Paged attention for encoders, decoders and cross attention alike. See `Kernels.attend`.
//
// A task is a tile of queries that share one head of keys. It reads the keys a chunk at a time,
// with a running softmax. Chunks start at fixed positions and hidden keys add exactly nothing, so
// a query's result does not depend on its batch.
#include "attention.h"
#include "../run.h"
#include "../threads.h"

enum { CHUNK = 256 };

// Keys that a tile reads: query r sees those from first[r] up to end[r]. Both rise with r.
typedef struct {
    const void *keys, *values;
    const int32_t *blocks;  // NULL if they lie in order
    int32_t first[TILE_ROWS], end[TILE_ROWS];
    float bias;
    const float *relative[TILE_ROWS];  // if not NULL, each key's own addition to its score
} Source;

typedef struct {
    _Alignas(CACHE_LINE) float queries[TILE_ROWS][MAX_HEAD_SIZE];
    float weighted[TILE_ROWS][MAX_HEAD_SIZE];  // the running sum of weights times values
    float scores[TILE_ROWS][CHUNK];
    Floats weights[TILE_ROWS];  // the running sum of weights
    float peak[TILE_ROWS];      // the highest score so far
    int64_t head;
    Layout layout;
} Tile;

INLINE int64_t page_of(const Tile *tile, const Source *source, int32_t position) {
    int32_t index = position >> __builtin_ctzll(tile->layout.block_size);
    return page_start(tile->layout, source->blocks ? source->blocks[index] : index, tile->head);
}

INLINE void score_keys(Tile *tile, const Source *source, int32_t base, int32_t count,
                       const int rows, const bool bf16) {
    int64_t size = tile->layout.size, block_size = tile->layout.block_size;
    for (int32_t at = 0; at < count; at += TILE_KEYS) {
        const void *keys[TILE_VECTORS], *values[TILE_VECTORS];
        UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            // Past the end, the first keys are read again, and `softmax` hides their scores.
            int32_t position = base + (at + v * LANES < count ? at + v * LANES : at);
            int64_t page = page_of(tile, source, position), offset = position & (block_size - 1);
            keys[v] = element(source->keys, page + offset, bf16);
            values[v] = element(source->values, page + offset * size, bf16);
        }
        Floats sums[TILE_ROWS][TILE_VECTORS];
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = splat(source->bias);
        for (int64_t d = 0; d < size; d++) {
            Floats k[TILE_VECTORS];
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                k[v] = load_cached(keys[v], d * block_size, bf16);
                // A short tile is bound by memory, so it fetches the values meanwhile.
                if (rows < TILE_ROWS) __builtin_prefetch(element(values[v], d * LANES, bf16));
            }
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = fmadd(splat(tile->queries[r][d]), k[v], sums[r][v]);
        }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                save(&tile->scores[r][at + v * LANES], sums[r][v]);
    }
}

// Turns one query's scores into weights, and rescales its running sums to the new peak.
static void softmax(Tile *tile, const Source *source, int r, int32_t base, int32_t count) {
    float *scores = tile->scores[r];
    int32_t first = source->first[r] - base, end = source->end[r] - base;
    if (source->relative[r])
        for (int32_t at = 0; at < count; at++) scores[at] += source->relative[r][base + at];
    Floats peaks = splat(tile->peak[r]);
    for (int32_t at = 0; at < count; at += LANES) {
        if (at < first || at + LANES > end) {
            Ints places = lane_numbers() + at, seen = (places >= first) & (places < end);
            save(scores + at, choose(seen, load(scores + at), splat(-INFINITY)));
        }
        peaks = larger(peaks, load(scores + at));
    }
    float peak = largest(peaks);
    Floats rescale = exponential(splat(tile->peak[r] - peak)), weights = tile->weights[r] * rescale;
    for (int32_t at = 0; at < count; at += LANES) {
        save(scores + at, exponential(load(scores + at) - peak));
        weights += load(scores + at);
    }
    for (int64_t d = 0; d < tile->layout.size; d += LANES)
        save(&tile->weighted[r][d], load(&tile->weighted[r][d]) * rescale);
    tile->peak[r] = peak, tile->weights[r] = weights;
}

INLINE void add_values(Tile *tile, const Source *source, int32_t base, int32_t count, int64_t d,
                  const int vectors, const int rows, const bool bf16) {
    int64_t size = tile->layout.size, block_size = tile->layout.block_size;
    Floats sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = load(&tile->weighted[r][d + v * LANES]);
    for (int32_t at = 0; at < count;) {
        int64_t index = page_of(tile, source, base + at) + d;
        for (int32_t stop = MIN(at + block_size, count); at < stop; at++, index += size) {
            Floats value[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++)
                value[v] = load_cached(source->values, index + v * LANES, bf16);
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int v = 0; v < vectors; v++)
                    sums[r][v] = fmadd(splat(tile->scores[r][at]), value[v], sums[r][v]);
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) save(&tile->weighted[r][d + v * LANES], sums[r][v]);
}

// `rows` and `bf16` are constants wherever this is inlined.
INLINE void read_chunks(Tile *tile, const Source *source, const int rows, const bool bf16) {
    int32_t end = source->end[rows - 1];
    for (int32_t base = source->first[0] / CHUNK * CHUNK; base < end; base += CHUNK) {
        int32_t count = MIN(CHUNK, end - base);
        score_keys(tile, source, base, count, rows, bf16);
        for (int r = 0; r < rows; r++) softmax(tile, source, r, base, count);
        int64_t d = 0;
        for (; d + TILE_KEYS <= tile->layout.size; d += TILE_KEYS)
            add_values(tile, source, base, count, d, TILE_VECTORS, rows, bf16);
        for (; d < tile->layout.size; d += LANES) add_values(tile, source, base, count, d, 1, rows, bf16);
    }
}

static void read_source(Tile *tile, const Source *source, int rows) {
#define CASE(n) \
    case n: return tile->layout.bf16 ? read_chunks(tile, source, n, true) \
                                       : read_chunks(tile, source, n, false);
    switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) }
#undef CASE
}

// A sequence's queries for one head of keys: each token's, for each head of the group.
INLINE int64_t queries_of(const Attention *p, int64_t sequence) {
    return (p->starts[sequence + 1] - p->starts[sequence]) * (p->heads / p->layout.heads);
}

INLINE int64_t tasks_of(const Attention *p, int64_t sequence) {
    return CEIL_DIV(queries_of(p, sequence), TILE_ROWS) * p->layout.heads;
}

// Returns what each of a sequence's own keys adds to this query's score, or NULL.
INLINE const float *relative_bias_of(const Attention *p, int64_t sequence, int64_t token, int64_t head) {
    int64_t line = head * p->starts[p->sequences] + token;
    if (!p->relative) return NULL;
    return p->relative + line * p->distances + p->own - position_of(p, sequence, token);
}

static void attend_tile(const void *problem, int64_t task) {
    const Attention *p = problem;
    int64_t s = 0, size = p->layout.size, group = p->heads / p->layout.heads;
    while (task >= tasks_of(p, s)) task -= tasks_of(p, s++);
    int64_t tiles = tasks_of(p, s) / p->layout.heads, top = task % tiles * TILE_ROWS;
    int rows = MIN(TILE_ROWS, queries_of(p, s) - top);

    Tile tile;
    tile.head = task / tiles, tile.layout = p->layout;
    Source own = {p->keys, p->values, .blocks = p->blocks + p->rows[s] * p->blocks_per_row};
    Source shared = {p->shared_keys, p->shared_values, .bias = p->shared_bias};
    float *outs[TILE_ROWS], scale = 1 / sqrtf(size);
    for (int r = 0; r < rows; r++) {
        int64_t token = p->starts[s] + (top + r) / group;
        int64_t head = tile.head * group + (top + r) % group, column = head * size;
        for (int64_t d = 0; d < size; d += LANES) {
            save(&tile.queries[r][d], load(p->qkv + token * p->width + column + d) * scale);
            save(&tile.weighted[r][d], splat(0));
        }
        tile.peak[r] = -1e30f, tile.weights[r] = splat(0);
        outs[r] = p->out + token * p->heads * size + column;
        own.relative[r] = relative_bias_of(p, s, token, head);
        own.end[r] = p->mode == CAUSAL ? position_of(p, s, token) + 1 : p->lengths[s];
        own.first[r] = p->mode == CAUSAL && p->window ? MAX(0, own.end[r] - p->window) : 0;
        shared.end[r] = shared_length(p, s);
    }

    read_source(&tile, &own, rows);
    read_source(&tile, &shared, rows);

    for (int r = 0; r < rows; r++) {
        float inverse = p->lengths[s] ? 1 / total(tile.weights[r]) : 0;
        for (int64_t d = 0; d < size; d += LANES) save(outs[r] + d, load(&tile.weighted[r][d]) * inverse);
    }
}

bool attend(const void *arguments) {
    const Attention *p = arguments;
    if (p->mode == INT16) return attend_int16(p);
    int64_t tasks = 0;
    for (int64_t s = 0; s < p->sequences; s++) tasks += tasks_of(p, s);
    run_tasks(attend_tile, p, tasks);
    return true;
}
