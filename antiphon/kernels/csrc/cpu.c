// Detects which instruction sets the processor and the system can run. cpu.py asks the portable build.
#include <stdbool.h>

#if defined(__x86_64__)
#include <cpuid.h>

bool runs_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

// This reads CPUID itself, since older compilers do not know the feature's name.
bool runs_avxvnni(void) {
    unsigned features, unused;
    return runs_avx2() && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & 1 << 4;
}

bool runs_avx512bw(void) {
    return runs_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}

bool runs_avx512(void) { return runs_avx512bw() && __builtin_cpu_supports("avx512vnni"); }

#if defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>

// A process must ask for the tile registers. Linux grants them only where there are any, and every
// processor that has them multiplies int8 in them.
bool runs_amx(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return runs_avx512() && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

bool runs_neon(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }

bool runs_i8mm(void) { return runs_neon() && getauxval(AT_HWCAP2) & 1 << 13; }  // HWCAP2_I8MM

#elif defined(__aarch64__) && defined(__APPLE__)

bool runs_neon(void) { return true; }

#endif

bool runs_portable(void) { return true; }
