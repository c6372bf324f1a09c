// The bias that relative positions add to attention's scores. See `Kernels.relative_bias`.
// A tile of queries is multiplied only with the band of distances that its sequence has.
#include "attention.h"
#include "../run.h"
#include "../threads.h"

typedef struct {
    const float *qkv;
    float *out;
    int64_t width;
    const float *bias, *keys;
    int64_t heads, size, stride, distances, own, sequences;
    const int32_t *starts, *lengths;
} Problem;

INLINE void bias_tile(const Problem *p, int64_t head, int64_t s, int64_t top) {
    int64_t rows = MIN(TILE_ROWS, p->starts[s + 1] - top);
    float queries[TILE_ROWS][MAX_HEAD_SIZE];
    for (int r = 0; r < TILE_ROWS; r++)
        for (int64_t d = 0, column = head * p->size; d < p->size; d++, column++)
            queries[r][d] = p->qkv[(top + MIN(r, rows - 1)) * p->width + column] + p->bias[column];
    int64_t end = p->own + p->starts[s + 1] - top, first = end - p->lengths[s] - (rows - 1);
    for (; first < end; first += TILE_KEYS) {
        int64_t column = MIN(first, p->distances - TILE_KEYS);
        const float *keys = p->keys + head * p->size * p->stride + p->stride / 2 - p->own + column;
        Floats sums[TILE_ROWS][TILE_VECTORS] = {0};
        for (int64_t d = 0; d < p->size; d++, keys += p->stride)
            UNROLL for (int r = 0; r < TILE_ROWS; r++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                    sums[r][v] = fmadd(splat(queries[r][d]), load(keys + v * LANES), sums[r][v]);
        float *out = p->out + (head * p->starts[p->sequences] + top) * p->distances + column;
        UNROLL for (int r = 0; r < TILE_ROWS; r++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                if (r < rows) save(out + r * p->distances + v * LANES, sums[r][v]);
    }
}

static void bias_head(const void *problem, int64_t task) {
    const Problem *p = problem;
    int64_t head = task / p->sequences, s = task % p->sequences;
    for (int64_t top = p->starts[s]; top < p->starts[s + 1]; top += TILE_ROWS) bias_tile(p, head, s, top);
}

bool relative_bias(const void *arguments) {
    const Problem *p = arguments;
    run_tasks(bias_head, p, p->heads * p->sequences);
    return true;
}
