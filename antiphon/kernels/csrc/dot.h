// Sums of products of small integers, in each instruction set.
//
// `dot2` adds to each lane the products of its two int16 on either side.
// `dot4` does that for four weights and four int8 inputs. A weight is stored with 128 added, and
// passes through `ready`. If that leaves the 128 in, sums start at `offset`, which cancels it given
// the totals of the inputs' first and second pairs.
// With `NARROW_SUMS`, a sum takes one span of inputs at most, and must then pass through `summed`.
// `look_up` replaces each byte, a number below 16, with that entry of a table.
#pragma once

#include "vector.h"

typedef uint8_t Table __attribute__((vector_size(16)));

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

#if defined(__AVX512VNNI__)
#define VNNI(name) __asm__ volatile(#name " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b))
#else
#define VNNI(name) __asm__ volatile("%{vex%} " #name " %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b))
#endif

enum { NARROW_SUMS = false };
INLINE int32_t offset(int32_t first, int32_t second) { return -128 * (first + second); }
INLINE Ints summed(Ints sums) { return sums; }
// As assembly, because GCC copies and reorders sums around the intrinsics.
INLINE Ints dot2(Ints sums, Ints a, Ints b) {
    VNNI(vpdpwssd);
    return sums;
}
INLINE Ints dot4(Ints sums, Ints a, Ints b) {
    VNNI(vpdpbusd);
    return sums;
}

#elif defined(__AVX2__)

#define WITHOUT_VNNI

// Each lane is two sums of 16 bits, which halves the instructions. They may wrap around on the way,
// but `group_scales` in quantization.py rounds both sides so that they end within range.
enum { NARROW_SUMS = true };
INLINE int32_t offset(int32_t first, int32_t second) {
    return (uint16_t)(-128 * first) | (uint32_t)(-128 * second) << 16;
}
INLINE Ints summed(Ints sums) { return (Ints)X86(madd_epi16)((Register)sums, X86(set1_epi16)(1)); }
// Keeps GCC from regrouping sums into spilled registers.
INLINE Ints in_register(Ints sums) {
    __asm__ volatile("" : "+v"(sums));
    return sums;
}
INLINE Ints short_products(Ints a, Ints b) { return (Ints)X86(madd_epi16)((Register)a, (Register)b); }
INLINE Ints byte_products(Ints a, Ints b) { return (Ints)X86(maddubs_epi16)((Register)a, (Register)b); }
INLINE Ints add_narrow(Ints a, Ints b) { return in_register((Ints)((ShortBits)a + (ShortBits)b)); }
INLINE Ints dot2(Ints sums, Ints a, Ints b) { return in_register(sums + short_products(a, b)); }
INLINE Ints dot4(Ints sums, Ints a, Ints b) { return add_narrow(sums, byte_products(a, b)); }

#else

enum { NARROW_SUMS = false };
INLINE int32_t offset(int32_t first, int32_t second) { return 0; }
INLINE Ints summed(Ints sums) { return sums; }
INLINE Ints ready(Ints weights) { return weights ^ (int32_t)0x80808080; }

#endif

#if defined(__AVX2__)

INLINE Ints ready(Ints weights) { return weights; }
INLINE Ints look_up(Table table, Ints indexes) {
    Ints tables;
    UNROLL for (int i = 0; i < LANES; i++) tables[i] = ((__v4si)table)[i % 4];
    return (Ints)X86(shuffle_epi8)((Register)tables, (Register)indexes);
}

#elif defined(__ARM_FEATURE_DOTPROD)

INLINE Ints dot2(Ints sums, Ints a, Ints b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return sums + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
INLINE Ints dot4(Ints sums, Ints weights, Ints inputs) {
    return (Ints)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)inputs);
}
INLINE Ints look_up(Table table, Ints indexes) {
    return (Ints)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)indexes);
}

#else

INLINE Ints low_shorts(Ints x) { return (Ints)((Bits)x << 16) >> 16; }
INLINE Shorts low_bytes(Ints x) { return (Shorts)((ShortBits)x << 8) >> 8; }
INLINE Ints dot2(Ints sums, Ints a, Ints b) {
    return sums + low_shorts(a) * low_shorts(b) + (a >> 16) * (b >> 16);
}
INLINE Ints dot4(Ints sums, Ints weights, Ints inputs) {
    Ints pairs = (Ints)(low_bytes(weights) * low_bytes(inputs) +
                        ((Shorts)weights >> 8) * ((Shorts)inputs >> 8));
    return sums + low_shorts(pairs) + (pairs >> 16);
}
INLINE Ints look_up(Table table, Ints indexes) {
    Table entries;
    UNROLL for (int i = 0; i < 16; i++) entries[i] = table[((Table)indexes)[i]];
    return (Ints)entries;
}

#endif

// A tile multiplies `DOT_QUADS` quads of each row at a time, for two vectors of outputs.
#if defined(__ARM_FEATURE_MATMUL_INT8)
enum { DOT_QUADS = 2 };
#else
enum { DOT_QUADS = 1 };
#endif

// These two multiply one row's lane by several vectors. Without VNNI, the products of two vectors
// go ahead of their additions, with which a Zen keeps its multipliers busier.
INLINE void dot2_row(Ints *sums, const Ints *vectors, int32_t pair, const int count) {
    int v = 0;
#if defined(WITHOUT_VNNI)
    UNROLL for (; v + 1 < count; v += 2) {
        Ints products[2];
        UNROLL for (int i = 0; i < 2; i++)
            products[i] = in_register(short_products(vectors[v + i], splat_int(pair)));
        UNROLL for (int i = 0; i < 2; i++) sums[v + i] = in_register(sums[v + i] + products[i]);
    }
#endif
    UNROLL for (; v < count; v++) sums[v] = dot2(sums[v], vectors[v], splat_int(pair));
}

INLINE void dot_row(Ints sums[2], Ints weights[2][DOT_QUADS], const int32_t *quads) {
#if defined(WITHOUT_VNNI)
    Ints products[2];
    UNROLL for (int v = 0; v < 2; v++)
        products[v] = in_register(byte_products(weights[v][0], splat_int(*quads)));
    UNROLL for (int v = 0; v < 2; v++) sums[v] = add_narrow(sums[v], products[v]);
#else
    UNROLL for (int i = 0; i < DOT_QUADS; i++)
        UNROLL for (int v = 0; v < 2; v++) sums[v] = dot4(sums[v], weights[v][i], splat_int(quads[i]));
#endif
}

// The sums of two rows may be interleaved until they pass through `deinterleave`.
#if defined(__ARM_FEATURE_MATMUL_INT8)

INLINE void dot_two_rows(Ints upper[2], Ints lower[2], Ints weights[2][DOT_QUADS],
                         const int32_t *upper_quads, const int32_t *lower_quads) {
    int8x16_t inputs = (int8x16_t)vcombine_s32(vld1_s32(upper_quads), vld1_s32(lower_quads));
    UNROLL for (int v = 0; v < 2; v++) {
        upper[v] = vmmlaq_s32(upper[v], inputs, (int8x16_t)vzip1q_s32(weights[v][0], weights[v][1]));
        lower[v] = vmmlaq_s32(lower[v], inputs, (int8x16_t)vzip2q_s32(weights[v][0], weights[v][1]));
    }
}
INLINE void deinterleave(Ints *upper, Ints *lower) {
    int64x2_t left = (int64x2_t)*upper, right = (int64x2_t)*lower;
    *upper = (Ints)vzip1q_s64(left, right), *lower = (Ints)vzip2q_s64(left, right);
}

#else

INLINE void dot_two_rows(Ints upper[2], Ints lower[2], Ints weights[2][DOT_QUADS],
                         const int32_t *upper_quads, const int32_t *lower_quads) {
    dot_row(upper, weights, upper_quads), dot_row(lower, weights, lower_quads);
}
INLINE void deinterleave(Ints *upper, Ints *lower) {}

#endif
