// Rows of a matrix that is packed in 8 bits. See `Kernels.embed`.
#include "quantize.h"
#include "../run.h"

typedef struct {
    const int32_t *tokens;
    float *out;
    int64_t count, inputs, group;
    const uint8_t *weights;
    const bfloat16 *scales;
} Problem;

bool embed(const void *arguments) {
    const Problem *p = arguments;
    for (int64_t t = 0; t < p->count; t++)
        for (int64_t first = 0; first < p->inputs; first += p->group) {
            int64_t start = p->tokens[t] / PANEL * p->inputs + first, place = p->tokens[t] % PANEL;
            const uint8_t *bytes = p->weights + start * PANEL + place * 4;
            float *x = p->out + t * p->inputs + first;
            for (int i = 0; i < p->group; i++) x[i] = bytes[i / 4 * 4 * PANEL + i % 4] - 128;
            Floats scale = (Floats)splat_int(p->scales[start / p->group * PANEL + place] << 16);
            rotate_back(x, p->group, scale[0]);
        }
    return true;
}
