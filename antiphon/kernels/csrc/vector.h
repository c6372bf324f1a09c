// Vectors of the widest kind that this build may use.
// Only this file, dot.h and linear_amx.c know instruction sets.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512BW__)
#include <immintrin.h>
enum { LANES = 16, REGISTERS = 32 };
#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, REGISTERS = 16 };
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
enum { LANES = 4, REGISTERS = 32 };
#else
enum { LANES = 4, REGISTERS = 16 };
#endif

enum { CACHE_LINE = 64 };

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define IN_MEMORY(array) __asm__("" : "+m"(array))  // so that it takes no registers from a hot loop
#define VECTOR(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

typedef uint16_t bfloat16;
typedef float Floats VECTOR(4 * LANES);
typedef int32_t Ints VECTOR(4 * LANES);
typedef uint32_t Bits VECTOR(4 * LANES);
typedef bfloat16 Halves VECTOR(2 * LANES);
typedef int8_t Bytes VECTOR(LANES);
typedef uint16_t ShortBits VECTOR(4 * LANES);
typedef int16_t Shorts VECTOR(4 * LANES);
typedef float Quad VECTOR(16);

INLINE Floats splat(float x) { return x - (Floats){0}; }
INLINE Ints splat_int(int32_t x) { return x + (Ints){0}; }
INLINE Floats load(const float *from) { return *(const Floats *)from; }
INLINE void save(float *to, Floats x) { *(Floats *)to = x; }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Floats absolute(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats choose(Ints mask, Floats yes, Floats no) {
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}
INLINE Ints lane_numbers(void) {
    Ints numbers;
    UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

// Each lane trades places with the one that is `distance`, a constant power of two, away.
INLINE Floats swapped(Floats x, const int distance) {
#if defined(__clang__)
    Floats result;
    UNROLL for (int i = 0; i < LANES; i++) result[i] = x[i ^ distance];
    return result;
#else
    return __builtin_shuffle(x, lane_numbers() ^ distance);
#endif
}

// The total of every fourth lane.
INLINE Quad fold(Floats x) {
    Quad sum = {0};
    UNROLL for (int i = 0; i < LANES / 4; i++) sum += ((const Quad *)&x)[i];
    return sum;
}

// The first `count` floats, then `filler`.
INLINE Floats load_some(const float *from, int64_t count, float filler) {
    if (count >= LANES) return load(from);
    Floats x = splat(filler);
    memcpy(&x, from, count * sizeof(float));
    return x;
}

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
INLINE Ints nearest(Floats x) { return (Ints)((Bits)(x + 0x1.8p23f) - 0x4b400000); }

#if defined(__AVX512BW__)

#define X86(name) _mm512_##name
typedef __m512i Register;
INLINE float largest(Floats x) { return _mm512_reduce_max_ps(x); }
INLINE float total(Floats x) { return _mm512_reduce_add_ps(x); }
INLINE Bits widen(Halves x) { return (Bits)_mm512_cvtepu16_epi32((__m256i)x); }

#elif defined(__AVX2__)

#define X86(name) _mm256_##name
typedef __m256i Register;
INLINE Bits widen(Halves x) { return (Bits)_mm256_cvtepu16_epi32((__m128i)x); }
INLINE float largest(Floats x) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return MAX(two[0], two[1]);
}

#endif

#if defined(__AVX2__)
INLINE Floats fmadd(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a, b, c); }
INLINE Floats larger(Floats a, Floats b) { return X86(max_ps)(a, b); }
#else
#if defined(__ARM_FEATURE_DOTPROD)
INLINE Floats fmadd(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
#else
INLINE Floats fmadd(Floats a, Floats b, Floats c) { return a * b + c; }
#endif
INLINE Floats larger(Floats a, Floats b) { return choose(a > b, a, b); }
INLINE Bits widen(Halves x) { return __builtin_convertvector(x, Bits); }
INLINE float largest(Floats x) {
    float best = x[0];
    UNROLL for (int i = 1; i < LANES; i++) best = MAX(x[i], best);
    return best;
}
#endif

#if !defined(__AVX512BW__)
INLINE float total(Floats x) {
    float sum = x[0];
    UNROLL for (int i = 1; i < LANES; i++) sum += x[i];
    return sum;
}
#endif

INLINE Bytes to_bytes(Ints x) {  // on x86, GCC would go lane by lane
#if defined(__AVX512BW__)
    return (Bytes)_mm512_cvtepi32_epi8((__m512i)x);
#elif defined(__AVX2__)
    __m128i low = _mm256_castsi256_si128((__m256i)x);
    __m128i shorts = _mm_packs_epi32(low, _mm256_extracti128_si256((__m256i)x, 1));
    return (Bytes)_mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts));
#else
    return __builtin_convertvector(x, Bytes);
#endif
}

INLINE Floats load_bf16(const bfloat16 *from) {
    return (Floats)(widen(*(const Halves *)from) << 16);
}

INLINE Halves low_halves(Bits x) {
#if defined(__AVX512BW__)
    return (Halves)_mm512_cvtepi32_epi16((__m512i)x);
#else
    return __builtin_convertvector(x, Halves);
#endif
}

INLINE Halves to_bf16(Floats x) {  // to nearest, ties to even
    Bits bits = (Bits)x;
    return low_halves((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// e^x for x up to 88. It is exactly 1 at 0, and exactly 0 below -80, well short of denormals.
INLINE Floats exponential(Floats x) {
    Ints power = nearest(x * 1.44269504f);
    Floats rest = fmadd(to_floats(power), splat(-0.693359375f), x);
    rest = fmadd(to_floats(power), splat(2.12194440e-4f), rest);
    Floats series = splat(1.f / 720);
    const float terms[] = {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f};
    UNROLL for (int i = 0; i < 6; i++) series = fmadd(series, rest, splat(terms[i]));
    return choose(x < -80.f, splat(0), series * (Floats)((Bits)(power + 127) << 23));
}
