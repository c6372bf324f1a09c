// What the processor and the system can run. The portable build is the one that is asked.
#include <stdbool.h>

#if defined(__x86_64__)

bool runs_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool runs_avx512(void) {
    return runs_avx2() && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

bool runs_neon(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }

#elif defined(__aarch64__) && defined(__APPLE__)

bool runs_neon(void) { return true; }

#endif

bool runs_portable(void) { return true; }
