// The library's entry. A kernel's arguments are a struct whose fields all have 8 bytes, as calls.py
// packs them. So any number of calls can be made at once. Each returns false if memory ran out.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_ARGUMENTS = 27 };

typedef struct {
    int64_t kernel, arguments[MAX_ARGUMENTS];
} Call;

typedef bool Kernel(const void *arguments);
Kernel embed, linear, convolve, conv1d, store, attend, prepare, downsample, sample, score;
Kernel greedy_search;

bool run(const Call *calls, int64_t count);
