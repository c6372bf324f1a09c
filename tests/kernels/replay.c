// Runs kernel calls that arrive on stdin, and writes their buffers back. See replay.py.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 24 };
#define EIGHT(a, i) a[i], a[i + 1], a[i + 2], a[i + 3], a[i + 4], a[i + 5], a[i + 6], a[i + 7]

// Both calling conventions pass pointers as integers, and the one float apart from them.
typedef int64_t I;
typedef bool Kernel(I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, float);
extern Kernel linear, store, attend, sample, score, convolve;

int main(void) {
    Kernel *kernels[] = {linear, store, attend, sample, score, convolve};
    struct { int64_t kernel, values[MOST], sizes[MOST]; double real; } call;
    while (fread(&call, sizeof call, 1, stdin)) {
        char *buffers[MOST] = {0};  // each exactly as large as its tensor, for the sanitizer
        for (int i = 0; i < MOST; i++) {
            if (!call.sizes[i]) continue;
            if (!fread(buffers[i] = malloc(call.sizes[i]), call.sizes[i], 1, stdin)) return 1;
            call.values[i] = (int64_t)buffers[i];
        }
        kernels[call.kernel](EIGHT(call.values, 0), EIGHT(call.values, 8), EIGHT(call.values, 16),
                             call.real);
        for (int i = 0; i < MOST; i++) {
            if (buffers[i]) fwrite(buffers[i], call.sizes[i], 1, stdout);
            free(buffers[i]);
        }
        fflush(stdout);
    }
}
