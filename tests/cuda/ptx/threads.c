// The interpreter. Threads run one at a time, in a scrambled order, each until it ends or must wait.
#include "format.h"
#include "arithmetic.h"
#include "memory.h"

#define WARP 32
#define SCRAMBLER 2147483659ull  // a large prime, so that multiplying by it permutes any count of threads
#define FILLER 0xa5              // what memory holds until it is written

enum state { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, ENDED };

typedef struct Thread {
    u64 *registers;
    char *local;
    const Instruction *next;
    enum state state;
} Thread;

// `a` is the base, `b` the offset, and `e` the alignment that the address must have.
static inline enum fault access_memory(Memory *memory, const Instruction *in, u64 *r) {
    u64 address = r[in->a] + r[in->b], size = in->type.bits / 8, old = 0, value = r[in->c];
    int space = in->space;
    if (address & (r[in->e] - 1)) return MISALIGNED;
    char *place = locate(memory, &space, address, size);
    if (!place) return OUTSIDE;
    if (space == GLOBAL && r[in->e] == 16) ++*(in->op == LD ? &memory->launch->wide_loads : &memory->launch->wide_stores);
    if (in->op == ST && space == GLOBAL && is_race(memory, place, value, size, r[CTAID] * r[NTID] + r[TID] + 1)) return RACE;
    if (in->op != ST) memcpy(&old, place, size);
    if (in->op == ATOM) value = computed(in, in->variant, old, value, r[in->d], 0, &r[CARRY]);  // a `cas` stores `d`
    if (in->op != LD) memcpy(place, &value, size);
    if (in->op != ST) r[in->d] = extended(old, in->type);
    return NONE;
}

// What another lane of the warp has put into its register SHUFFLED. The predicate goes to `e`.
static void shuffle(const Instruction *in, Thread *thread) {
    u64 *r = thread->registers;
    int lane = r[LANEID], b = r[in->b] & 31, segment = r[in->c] >> 8 & 31;
    int first = lane & segment, limit = first | (r[in->c] & 31 & ~segment);
    int source = (int[]){[UP] = lane - b, [DOWN] = lane + b, [BFLY] = lane ^ b, [IDX] = first | (b & ~segment)}[in->variant];
    r[in->e] = in->variant == UP ? source >= limit : source <= limit;
    bool exists = r[in->e] && r[TID] - lane + source < r[NTID];
    r[in->d] = thread[exists ? source - lane : 0].registers[SHUFFLED];
}

static enum state stop(Launch *launch, const Instruction *in, enum fault fault) {
    launch->fault = fault;
    launch->fault_at = in - launch->code;
    return ENDED;
}

#define COMPUTE(op) r[in->d] = computed(in, op, r[in->a], r[in->b], r[in->c], r[in->e], &r[CARRY])

static enum state run(Memory *memory, Thread *thread) {
    Launch *launch = memory->launch;
    u64 *r = thread->registers;
    enum fault fault;
    memory->areas[LOCAL].start = thread->local;
    for (const Instruction *next = thread->next;;) {
        const Instruction *in = next++;
        if ((r[in->guard] & 1) == HAS(in, GUARD_IS_NEGATED)) continue;
        switch (in->op) {
        case EXIT: return ENDED;
        case TRAP: return stop(launch, in, TRAPPED);
        case BRA: next = launch->code + r[in->d]; r[CLOCK64] += 1 << 20; break;  // so that a spin soon ends
        case BAR: thread->next = next; return AT_BLOCK_BARRIER;
        case BAR_WARP: thread->next = next; return AT_WARP_BARRIER;
        case SHFL: shuffle(in, thread); break;
        case LD:
        case ST:
        case ATOM: if ((fault = access_memory(memory, in, r))) return stop(launch, in, fault); break;
        case CVTA: r[in->d] = r[in->a] + (u64)memory->areas[in->space].start; break;
        case CVTA_TO: r[in->d] = r[in->a] - (u64)memory->areas[in->space].start; break;
        case MOV: r[in->d] = r[in->a]; break;
        case SELP: r[in->d] = r[in->c] & 1 ? r[in->a] : r[in->b]; break;
        case SETP: r[in->d] = compared(in, r[in->a], r[in->b]); break;
        // With its op known, the compiler keeps just that part of `computed`.
        case INT_ADD: COMPUTE(INT_ADD); break;
        case INT_MUL: COMPUTE(INT_MUL); break;
        case INT_AND: COMPUTE(INT_AND); break;
        case INT_SHL: COMPUTE(INT_SHL); break;
        default: COMPUTE(in->op);
        }
    }
}

static void start(const Launch *launch, Thread *thread, u64 number) {
    u64 *r = memcpy(thread->registers, launch->registers, launch->register_count * sizeof(u64));
    r[NTID] = launch->threads, r[TID] = number % launch->threads, r[LANEID] = r[TID] % WARP;
    r[NCTAID] = launch->blocks, r[CTAID] = number / launch->threads;
    memset(thread->local, FILLER, launch->local_bytes);
    thread->next = launch->code, thread->state = READY;
}

// In each round every thread runs to its next barrier. A block's opens once no warp is still under way.
static void run_together(Memory *memory, Thread *threads, u64 count) {
    for (enum state passing = READY; passing != ENDED;) {
        enum state earliest = ENDED;
        for (u64 i = 1; i <= count && !memory->launch->fault; i++) {
            Thread *thread = &threads[count > 1 ? i * SCRAMBLER % count : 0];
            if (thread->state == passing) thread->state = run(memory, thread);
            if (thread->state < earliest) earliest = thread->state;
        }
        passing = earliest;
    }
}

// Without barriers the order is scrambled over the whole grid, and with them within and among blocks.
void run_grid(Launch *launch) {
    u64 count = launch->has_barriers ? launch->threads : 1, groups = launch->blocks * launch->threads / count;
    Memory memory = {launch, .writers = calloc(launch->array_count + 1, sizeof(uint32_t *))};
    memory.areas[PARAM] = (Area){(char *)launch->arguments, launch->argument_bytes};
    memory.areas[SHARED] = (Area){malloc(launch->shared_bytes), launch->shared_bytes};
    memory.areas[LOCAL].bytes = launch->local_bytes;
    Thread threads[count];
    for (u64 i = 0; i < count; i++) {
        threads[i] = (Thread){malloc(launch->register_count * sizeof(u64)), malloc(launch->local_bytes)};
    }
    for (u64 group = 1; group <= groups && !launch->fault; group++) {
        for (u64 i = 0; i < count; i++) start(launch, &threads[i], group * SCRAMBLER % groups * count + i);
        memset(memory.areas[SHARED].start, FILLER, launch->shared_bytes);
        run_together(&memory, threads, count);
    }
    for (u64 i = 0; i < count; i++) free(threads[i].registers), free(threads[i].local);
    for (u64 i = 0; i < launch->array_count; i++) free(memory.writers[i]);
    free(memory.writers), free(memory.areas[SHARED].start);
}
