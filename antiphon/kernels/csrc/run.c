#include "run.h"

// In the order of `SIGNATURES` in calls.py.
static Kernel *const KERNELS[] = {embed,  linear, convolve, conv1d, store,
                                  attend, prepare, downsample, sample, score, greedy_search};

bool run(const Call *calls, int64_t count) {
    for (const Call *call = calls; call < calls + count; call++)
        if (!KERNELS[call->kernel](call->arguments)) return false;
    return true;
}
