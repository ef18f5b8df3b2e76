// Where an address leads, and whether a thread may go there. A global address is the host's own.
#include <stdlib.h>

typedef struct { char *start; u64 bytes; } Area;

typedef struct {
    Launch *launch;
    Area areas[SPACES];   // of the running thread; an address in one of these spaces is an offset
    uint32_t **writers;   // for each byte of each array, the thread that last wrote it, counted from 1
    u64 array;            // of the last global access, where the next search starts
} Memory;

static inline bool holds(u64 start, u64 bytes, u64 address, u64 size) {
    return bytes >= size && address - start <= bytes - size;
}

static inline bool find_array(Memory *memory, u64 address, u64 size) {
    const Launch *launch = memory->launch;
    for (u64 tried = 0; tried < launch->array_count; tried++) {
        const u64 *array = launch->arrays[memory->array];
        if (holds(array[0], array[1] - array[0], address, size)) return true;
        if (++memory->array == launch->array_count) memory->array = 0;
    }
    return false;
}

// The place of `size` bytes, or NULL if the thread may not touch them. A generic `space` becomes the true one.
static inline char *locate(Memory *memory, int *space, u64 address, u64 size) {
    if (*space > GLOBAL) {
        Area area = memory->areas[*space];
        return holds(0, area.bytes, (uint32_t)address, size) ? area.start + (uint32_t)address : NULL;
    }
    if (*space == GENERIC) {
        for (*space = SHARED; *space > GLOBAL; --*space) {
            Area area = memory->areas[*space];
            if (holds((u64)area.start, area.bytes, address, size)) return (char *)address;
        }
    }
    return find_array(memory, address, size) ? (char *)address : NULL;
}

// Notes a store to the array that was just located, and says whether it changes what another thread stored.
// On a GPU either could win. Running threads in turn would hide that, if each adds to what it has read.
static inline bool is_race(Memory *memory, const char *place, u64 value, u64 size, uint32_t thread) {
    const u64 *array = memory->launch->arrays[memory->array];
    uint32_t **writers = &memory->writers[memory->array];
    if (!*writers) *writers = calloc(array[1] - array[0], sizeof(uint32_t));
    uint32_t *writer = *writers + ((u64)place - array[0]);
    for (u64 i = 0; i < size; i++, value >>= 8) {
        if (writer[i] && writer[i] != thread && place[i] != (char)value) return true;
        writer[i] = thread;
    }
    return false;
}
