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
#define LOG2_E 1.44269504f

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

// The first `count` floats, then `filler`.
INLINE Floats load_some(const float *from, int64_t count, float filler) {
    if (count >= LANES) return load(from);
    Floats x = splat(filler);
    memcpy(&x, from, count * sizeof(float));
    return x;
}

INLINE void save_some(float *to, int64_t count, Floats x) {
    if (count >= LANES) return save(to, x);
    UNROLL for (int i = 0; i < LANES; i++)
        if (i < count) to[i] = x[i];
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
INLINE Floats smaller(Floats a, Floats b) { return X86(min_ps)(a, b); }
#else
#if defined(__ARM_FEATURE_DOTPROD)
INLINE Floats fmadd(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
#else
INLINE Floats fmadd(Floats a, Floats b, Floats c) { return a * b + c; }
#endif
INLINE Floats larger(Floats a, Floats b) { return choose(a > b, a, b); }
INLINE Floats smaller(Floats a, Floats b) { return choose(a < b, a, b); }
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

// Saves 32 integers that each fit in a byte. On x86, GCC would go lane by lane.
INLINE void save_32_bytes(void *to, const Ints *x) {
#if defined(__AVX512BW__)
    UNROLL for (int v = 0; v < 2; v++) ((Bytes *)to)[v] = (Bytes)_mm512_cvtepi32_epi8((__m512i)x[v]);
#elif defined(__AVX2__)
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                       _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
    *(Ints *)to = (Ints)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#else
    UNROLL for (int v = 0; v < 32 / LANES; v++) ((Bytes *)to)[v] = __builtin_convertvector(x[v], Bytes);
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

// 2^x for x up to 125, in fewer steps than `exponential`. It takes an x below -125 for -125.
INLINE Floats power_of_two(Floats x) {
    const float shift = 0x1.8p23f + 127;  // leaves a power's exponent in the low bits
    x = larger(splat(-125), x);
    Floats shifted = x + shift, rest = x - (shifted - shift), series = splat(1.32647272e-3f);
    const float terms[] = {9.67151264e-3f, 5.55073374e-2f, 0.240222421f, 0.693146978f, 1.f};
    UNROLL for (int i = 0; i < 5; i++) series = fmadd(series, rest, splat(terms[i]));
    return series * (Floats)((Bits)shifted << 23);
}

// e^x for x up to 88. It is exactly 1 at 0, and exactly 0 below -80, well short of denormals.
INLINE Floats exponential(Floats x) {
    Ints power = nearest(x * LOG2_E);
    Floats rest = fmadd(to_floats(power), splat(-0.693359375f), x);
    rest = fmadd(to_floats(power), splat(2.12194440e-4f), rest);
    Floats series = splat(1.f / 720);
    const float terms[] = {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f};
    UNROLL for (int i = 0; i < 6; i++) series = fmadd(series, rest, splat(terms[i]));
    return choose(x < -80.f, splat(0), series * (Floats)((Bits)(power + 127) << 23));
}
