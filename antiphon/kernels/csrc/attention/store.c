// Rotary embedding and the write to the cache. See `Kernels.store`.
#include "pages.h"
#include "../run.h"
#include "../threads.h"

enum { TASK_TOKENS = 16 };

typedef struct {
    float *qkv;
    int64_t tokens, width;
    const float *rotary;
    const int32_t *slots;
    void *keys, *values;
    Layout layout;
} Problem;

INLINE void rotate(float *restrict low, float *restrict high, const float *cos, int64_t half) {
    const float *sin = cos + half;
    for (int64_t i = 0; i < half; i++) {
        float rotated = low[i] * cos[i] - high[i] * sin[i];
        high[i] = high[i] * cos[i] + low[i] * sin[i];
        low[i] = rotated;
    }
}

INLINE void write_head(void *cache, int64_t start, int64_t stride, const float *x, Layout layout) {
    for (int64_t i = 0; i < layout.size; i += LANES, start += LANES * stride) {
        Halves rounded = to_bf16(load(x + i));
        if (layout.bf16)
            UNROLL for (int j = 0; j < LANES; j++) ((bfloat16 *)cache)[start + j * stride] = rounded[j];
        else
            UNROLL for (int j = 0; j < LANES; j++) ((float *)cache)[start + j * stride] = x[i + j];
    }
}

static void store_tokens(const void *problem, int64_t task) {
    const Problem *p = problem;
    Layout layout = p->layout;
    int64_t size = layout.size, kv_width = layout.heads * size;
    for (int64_t t = task * TASK_TOKENS; t < MIN((task + 1) * TASK_TOKENS, p->tokens); t++) {
        float *row = p->qkv + t * p->width, *values = row + p->width - kv_width;
        if (p->rotary)
            for (float *head = row; head < values; head += size)
                rotate(head, head + size / 2, p->rotary + t * size, size / 2);
        if (p->slots[t] < 0) continue;
        int64_t block = p->slots[t] / layout.block_size, offset = p->slots[t] % layout.block_size;
        for (int64_t head = 0; head < layout.heads; head++) {
            int64_t start = page_start(layout, block, head);
            const float *value = values + head * size;
            write_head(p->keys, start + offset, layout.block_size, value - kv_width, layout);
            write_head(p->values, start + offset * size, 1, value, layout);
        }
    }
}

bool store(const void *arguments) {
    const Problem *p = arguments;
    run_tasks(store_tokens, p, CEIL_DIV(p->tokens, TASK_TOKENS));
    return true;
}
