#pragma once

#include <stdint.h>

// Writes a token's logprob, its rank and the logsumexp of the row.
void score_logits(const float *logits, int64_t width, int32_t token, float out[3]);
