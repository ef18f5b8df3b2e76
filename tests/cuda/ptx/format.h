// What the assembler and the interpreter agree on. The Python side reads its enums from this file.
#include <stdbool.h>
#include <stdint.h>

typedef uint64_t u64;
typedef int64_t s64;

// Named as in PTX. One that computes has a prefix for the kind of its type.
enum op {
    EXIT, TRAP, BRA, BAR, BAR_WARP, SHFL, LD, ST, ATOM, CVTA, CVTA_TO, MOV, SELP, SETP, SET, CVT,
    INT_ADD, INT_SUB, INT_ADDC, INT_SUBC, INT_MUL, INT_MAD, INT_MADC, INT_DIV, INT_REM, INT_NEG, INT_ABS,
    INT_MIN, INT_MAX, INT_AND, INT_OR, INT_XOR, INT_NOT, INT_SHL, INT_SHR, INT_SHF, INT_BFE, INT_BFI,
    INT_PRMT, INT_POPC, INT_CLZ, INT_BREV, INT_EXCH, INT_CAS,
    FLOAT_ADD, FLOAT_SUB, FLOAT_MUL, FLOAT_DIV, FLOAT_FMA, FLOAT_NEG, FLOAT_ABS, FLOAT_COPYSIGN, FLOAT_MIN,
    FLOAT_MAX, FLOAT_SQRT, FLOAT_RSQRT, FLOAT_RCP, FLOAT_EX2, FLOAT_LG2, FLOAT_SIN, FLOAT_COS, FLOAT_TANH,
};
enum kind { UNSIGNED, SIGNED, FLOAT, BFLOAT };
enum rounding { RN, RZ, RM, RP };
enum space { GENERIC, GLOBAL, PARAM, LOCAL, SHARED, SPACES };
enum shuffle { UP, DOWN, BFLY, IDX };

// Bits of an instruction's `flags`. PACKED is for two 16-bit values in a register, and INTEGRAL for `.rni` and its kin.
enum flag { FTZ, SAT, RELU, NAN_WINS, HI, WIDE, CC, LEFT, WRAP, PACKED, INTEGRAL, GUARD_IS_NEGATED };

// A comparison is the set of outcomes for which it is true.
enum outcome { LESS, EQUAL, GREATER, UNORDERED };

// The first registers of each thread.
enum special { TID, NTID, CTAID, NCTAID, LANEID, CLOCK64, CARRY, SHUFFLED, SPECIALS };

enum fault { NONE, MISALIGNED, OUTSIDE, RACE, TRAPPED };

typedef struct { int32_t kind, bits; } Type;

// Every operand is a register: numbers, labels and the addresses of variables have one each.
typedef struct {
    int32_t op;
    Type result, type;  // they differ for `cvt` and `set`
    int32_t flags, rounding;
    int32_t variant;  // a comparison, a shuffle, or the op of an `atom`
    int32_t space;
    int32_t guard, d, a, b, c, e;
} Instruction;

#define HAS(instruction, flag) ((instruction)->flags >> (flag) & 1)

typedef struct {
    const Instruction *code;
    const u64 *registers;  // their values when a thread starts
    u64 register_count, local_bytes, shared_bytes, has_barriers, blocks, threads;
    const char *arguments;
    u64 argument_bytes;
    const u64 (*arrays)[2];  // the start and the end of each that the kernel may touch
    u64 array_count;
    u64 fault, fault_at, wide_loads, wide_stores;  // the results
} Launch;
