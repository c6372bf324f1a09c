// One layer's cache, in float32 or bfloat16. See `Pages` in operands.py.
#pragma once

#include "../vector.h"

typedef struct {
    int64_t heads, size, block_size;  // the last two are multiples of 16
    int64_t bf16;
} Layout;

// The index of the first element of one head's part of a block, for keys and values alike.
INLINE int64_t page_start(Layout layout, int64_t block, int64_t head) {
    return (block * layout.heads + head) * layout.size * layout.block_size;
}

INLINE const void *element(const void *cache, int64_t index, bool bf16) {
    return (const char *)cache + index * (bf16 ? sizeof(bfloat16) : sizeof(float));
}

INLINE Floats load_cached(const void *cache, int64_t index, bool bf16) {
    return bf16 ? load_bf16((const bfloat16 *)cache + index) : load((const float *)cache + index);
}
