// What an instruction computes from the bits of its operands. Approximate instructions are exact here.
#include <fenv.h>
#include <math.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

typedef unsigned __int128 u128;
typedef __int128 s128;

static const int ROUNDING_MODES[] = {[RN] = FE_TONEAREST, [RZ] = FE_TOWARDZERO, [RM] = FE_DOWNWARD, [RP] = FE_UPWARD};

static inline bool is_float(Type type) { return type.kind >= FLOAT; }
static inline u64 ones(u64 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
static inline u64 least(u64 a, u64 b) { return a < b ? a : b; }

// The low bits of a register, with their sign or with zeros above them.
static inline u64 extended(u64 x, Type type) {
    int unused = 64 - type.bits;
    return type.kind == SIGNED ? (u64)((s64)(x << unused) >> unused) : x << unused >> unused;
}

static inline bool is_less(u64 x, u64 y, Type type) { return type.kind == SIGNED ? (s64)x < (s64)y : x < y; }

static inline u64 shifted_right(u64 x, u64 count, Type type) {
    return type.kind == SIGNED ? (u64)((s64)x >> least(count, 63)) : count < 64 ? x >> count : 0;
}

// Integers

static u64 extracted(u64 a, u64 start, u64 length, Type type) {
    if (!length) return 0;
    u64 field = shifted_right(extended(a, type), start, type);
    return extended(field, (Type){type.kind, least(length, 64)});
}

static u64 inserted(u64 field, u64 into, u64 start, u64 length) {
    return start >= 64 ? into : (into & ~(ones(length) << start)) | (field & ones(length)) << start;
}

static u64 permuted(u64 bytes, u64 selectors) {
    u64 result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        int8_t byte = bytes >> 8 * (selectors & 7);
        result |= (u64)(uint8_t)(selectors & 8 ? byte >> 7 : byte) << 8 * i;
    }
    return result;
}

static u64 reversed(u64 a, int bits) {
    u64 result = 0;
    for (int i = 0; i < bits; i++) result = result << 1 | (a >> i & 1);
    return result;
}

static inline u64 carried(const Instruction *in, u128 sum, u64 *carry) {
    if (HAS(in, CC)) *carry = sum >> in->type.bits & 1;
    return sum;
}

static inline u64 product(const Instruction *in, u64 x, u64 y) {
    if (!HAS(in, HI)) return x * y;
    return (in->type.kind == SIGNED ? (u128)((s128)(s64)x * (s64)y) : (u128)x * y) >> in->type.bits;
}

// Nothing traps. What a division by zero gives is up to the GPU.
static inline u64 quotient(u64 x, u64 y, Type type) {
    return !y ? ~0ull : type.kind != SIGNED ? x / y : y == ~0ull ? -x : (u64)((s64)x / (s64)y);
}

INLINE u64 on_integers(const Instruction *in, int op, u64 a, u64 b, u64 c, u64 e, u64 *carry) {
    int bits = in->type.bits;
    u64 mask = ones(bits), pair = b << 32 | (uint32_t)a;
    u64 x = extended(a, in->type), y = extended(b, in->type), picked;
    switch (op) {
    case INT_ADD: return carried(in, (u128)(a & mask) + (b & mask), carry);
    case INT_SUB: return carried(in, (u128)(a & mask) - (b & mask), carry);
    case INT_ADDC: return carried(in, (u128)(a & mask) + (b & mask) + *carry, carry);
    case INT_SUBC: return carried(in, (u128)(a & mask) - (b & mask) - *carry, carry);
    case INT_MUL: return product(in, x, y);
    case INT_MAD:
    case INT_MADC:
        if (HAS(in, WIDE)) return product(in, x, y) + c;
        return carried(in, (u128)(product(in, x, y) & mask) + (c & mask) + (op == INT_MADC && *carry), carry);
    case INT_DIV: return quotient(x, y, in->type);
    case INT_REM: return y ? x - quotient(x, y, in->type) * y : ~0ull;
    case INT_NEG: return -a;
    case INT_ABS: return (s64)x < 0 ? -x : x;
    case INT_MIN:
    case INT_MAX:
        picked = is_less(x, y, in->type) == (op == INT_MIN) ? x : y;
        return HAS(in, RELU) && (s64)picked < 0 ? 0 : picked;
    case INT_AND: return a & b;
    case INT_OR: return a | b;
    case INT_XOR: return a ^ b;
    case INT_NOT: return ~a;
    case INT_SHL: return (uint32_t)b < 64 ? a << (uint32_t)b : 0;
    case INT_SHR: return shifted_right(x, (uint32_t)b, in->type);
    case INT_SHF:
        c = HAS(in, WRAP) ? c & 31 : least((uint32_t)c, 32);
        return HAS(in, LEFT) ? pair << c >> 32 : pair >> c;
    case INT_BFE: return extracted(a, b & 255, c & 255, in->type);
    case INT_BFI: return inserted(a, b, c & 255, e & 255);
    case INT_PRMT: return permuted(pair, c);
    case INT_POPC: return __builtin_popcountll(a & mask);
    case INT_CLZ: return a & mask ? __builtin_clzll(a << (64 - bits)) : bits;
    case INT_BREV: return reversed(a, bits);
    case INT_EXCH: return b;
    case INT_CAS: return x == y ? c : a;
    }
    __builtin_trap();
}

// Floats. A double holds every value, and one more rounding of its sum, product, quotient or root is exact.

static inline int fraction_bits(Type half) { return half.kind == BFLOAT ? 7 : 10; }
static inline int least_exponent(Type half) { return half.kind == BFLOAT ? -126 : -14; }
static inline u64 infinity_of(Type half) { return 0x7fff & ~ones(fraction_bits(half)); }

static double from_half(u64 x, Type type) {
    int digits = fraction_bits(type), exponent = (x & 0x7fff) >> digits;
    u64 fraction = x & ones(digits);
    double size = exponent ? ldexp(fraction | 1 << digits, exponent - 1) : fraction;
    size = ldexp(size, least_exponent(type) - digits);
    if ((x & 0x7fff) >= infinity_of(type)) size = fraction ? NAN : INFINITY;
    return x & 0x8000 ? -size : size;
}

static u64 to_half(double x, Type type) {
    if (isnan(x)) return 0x7fff;
    u64 sign = signbit(x) ? 0x8000 : 0, infinity = infinity_of(type);
    if (isinf(x)) return sign | infinity;
    int digits = fraction_bits(type), lowest = least_exponent(type);
    int exponent = x && ilogb(x) > lowest ? ilogb(x) : lowest;
    u64 size = ((u64)(exponent - lowest) << digits) + (u64)fabs(rint(ldexp(x, digits - exponent)));
    bool saturates = fegetround() == FE_TOWARDZERO || fegetround() == (sign ? FE_UPWARD : FE_DOWNWARD);
    return sign | least(size, infinity - saturates);
}

static inline u64 flushed(const Instruction *in, u64 single) {
    return HAS(in, FTZ) && !(single & 0x7f800000) ? single & 0x80000000 : single;
}

static inline double float_of(const Instruction *in, u64 x) {
    union { u64 bits; double value; } wide = {x};
    union { uint32_t bits; float value; } single = {flushed(in, x)};
    return in->type.bits == 64 ? wide.value : in->type.bits == 32 ? single.value : from_half(x, in->type);
}

// Below 64 bits, every NaN that an instruction computes is the same positive one.
static inline u64 rounded(const Instruction *in, double x) {
    if (HAS(in, SAT)) x = x > 1 ? 1 : x > 0 ? x : 0;
    if (HAS(in, RELU) && x <= 0) x = 0;
    if (in->result.bits == 16) return to_half(x, in->result);
    if (in->result.bits == 64) return (union { double value; u64 bits; }){x}.bits;
    return x != x ? 0x7fffffff : flushed(in, (union { float value; uint32_t bits; }){x}.bits);
}

static double greater(const Instruction *in, double x, double y) {
    if (x != x || y != y) return HAS(in, NAN_WINS) ? NAN : x != x ? y : x;
    return x > y || (x == y && signbit(y)) ? x : y;
}

static inline double exactly(const Instruction *in, int op, double x, double y, double z) {
    switch (op) {
    case FLOAT_ADD: return x + y;
    case FLOAT_SUB: return x - y;
    case FLOAT_MUL: return x * y;
    case FLOAT_DIV: return x / y;
    case FLOAT_FMA: return in->type.bits == 32 ? fmaf(x, y, z) : fma(x, y, z);
    case FLOAT_NEG: return -x;
    case FLOAT_ABS: return fabs(x);
    case FLOAT_MIN: return -greater(in, -x, -y);
    case FLOAT_MAX: return greater(in, x, y);
    case FLOAT_SQRT: return sqrt(x);
    case FLOAT_RSQRT: return 1 / sqrt(x);
    case FLOAT_RCP: return 1 / x;
    case FLOAT_EX2: return exp2(x);
    case FLOAT_LG2: return log2(x);
    case FLOAT_SIN: return sin(x);
    case FLOAT_COS: return cos(x);
    case FLOAT_TANH: return tanh(x);
    }
    __builtin_trap();
}

static u64 on_floats(const Instruction *in, int op, u64 a, u64 b, u64 c) {
    u64 size = ones(in->type.bits - 1);
    if (op == FLOAT_COPYSIGN) return (a & ~size) | (b & size);
    return rounded(in, exactly(in, op, float_of(in, a), float_of(in, b), float_of(in, c)));
}

// Both

static inline bool compared(const Instruction *in, u64 a, u64 b) {
    if (is_float(in->type)) {
        double x = float_of(in, a), y = float_of(in, b);
        return in->variant >> (x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED) & 1;
    }
    u64 x = extended(a, in->type), y = extended(b, in->type);
    return in->variant >> (is_less(x, y, in->type) ? LESS : x == y ? EQUAL : GREATER) & 1;
}

static u64 from_integer(const Instruction *in, u64 x) {
    bool is_signed = in->type.kind == SIGNED;
    if (in->result.bits == 32) return rounded(in, is_signed ? (float)(s64)x : (float)x);
    return rounded(in, is_signed ? (double)(s64)x : (double)x);
}

static u64 to_integer(const Instruction *in, double x) {
    Type to = in->result;
    if (x != x) return in->type.bits == 64 || to.bits == 64 ? 1ull << (to.bits - 1) : 0;
    int digits = to.bits - (to.kind == SIGNED);
    s64 lowest = to.kind == SIGNED ? ~ones(digits) : 0;
    return x >= ldexp(1, digits) ? ones(digits) : x <= lowest ? (u64)lowest : x < 0 ? (u64)(s64)x : (u64)x;
}

static u64 converted(const Instruction *in, u64 a) {
    if (!is_float(in->type)) {
        return is_float(in->result) ? from_integer(in, extended(a, in->type)) : extended(a, in->type);
    }
    double x = HAS(in, INTEGRAL) ? rint(float_of(in, a)) : float_of(in, a);
    return is_float(in->result) ? rounded(in, x) : to_integer(in, x);
}

INLINE u64 plain(const Instruction *in, int op, u64 a, u64 b, u64 c, u64 e, u64 *carry) {
    if (op == CVT) return converted(in, a);
    if (op == SET) return !compared(in, a, b) ? 0 : is_float(in->result) ? rounded(in, 1) : ~0ull;
    return op >= FLOAT_ADD ? on_floats(in, op, a, b, c) : on_integers(in, op, a, b, c, e, carry);
}

// Not inlined, so that the compiler cannot move arithmetic past a change of the rounding mode.
__attribute__((noinline)) static u64 of_halves(const Instruction *in, int op, u64 a, u64 b, u64 c, u64 *carry) {
    if (!HAS(in, PACKED)) return plain(in, op, a, b, c, 0, carry);
    if (op == CVT) return converted(in, a) << 16 | converted(in, b);
    u64 low = plain(in, op, a, b, c, 0, carry), high = plain(in, op, a >> 16, b >> 16, c >> 16, 0, carry);
    return high << 16 | (uint16_t)low;
}

INLINE u64 computed(const Instruction *in, int op, u64 a, u64 b, u64 c, u64 e, u64 *carry) {
    if (in->rounding == RN && !HAS(in, PACKED)) return extended(plain(in, op, a, b, c, e, carry), in->result);
    fesetround(ROUNDING_MODES[in->rounding]);
    u64 result = of_halves(in, op, a, b, c, carry);
    fesetround(FE_TONEAREST);
    return HAS(in, PACKED) ? result : extended(result, in->result);
}
