// Groups of inputs, rotated and rounded to int8. See quantization.py.
#pragma once

#include "../dot.h"

enum { PART = 32, PANEL = 32, MAX_GROUP = 512 };

typedef struct {
    int32_t quads[PART / 4];
    int32_t offset;  // in the first part of each sum
    float scale;     // in the first part of each group
} InputPart;

// Rounds `count` inputs, which are whole groups, so that the products of each `span` of them fit in
// sums of 16 bits. The parts are written `stride` apart.
void quantize(const float *from, int64_t count, int64_t group, int64_t span, InputPart *to, int64_t stride);

// Undoes the rotation of one group, and multiplies it by its size and by `scale`.
void rotate_back(float *x, int64_t group, float scale);
