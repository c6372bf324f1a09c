// Runs kernel calls that arrive on stdin, and writes their buffers back. See replay.py.
#include <stdio.h>
#include <stdlib.h>

#include "run.h"

int main(void) {
    struct { Call call; int64_t sizes[MAX_ARGUMENTS]; } order;
    while (fread(&order, sizeof order, 1, stdin)) {
        char *buffers[MAX_ARGUMENTS] = {0};  // each exactly as large as its tensor, for the sanitizer
        for (int i = 0; i < MAX_ARGUMENTS; i++) {
            if (!order.sizes[i]) continue;
            if (!fread(buffers[i] = malloc(order.sizes[i]), order.sizes[i], 1, stdin)) return 1;
            order.call.arguments[i] = (int64_t)buffers[i];
        }
        if (!run(&order.call, 1)) return 1;
        for (int i = 0; i < MAX_ARGUMENTS; i++) {
            if (buffers[i]) fwrite(buffers[i], order.sizes[i], 1, stdout);
            free(buffers[i]);
        }
        fflush(stdout);
    }
}
