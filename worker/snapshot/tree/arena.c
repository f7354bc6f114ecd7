#include "worker/snapshot/tree/arena.h"

#include <string.h>

#define MALLOC_OVERHEAD 16

struct arena_block {
    struct arena_block *next;
    char data[];
};

void *arena_alloc(struct arena *arena, size_t size)
{
    struct arena_block *block = mem_alloc(sizeof *block + size);
    block->next = arena->blocks;
    arena->blocks = block;
    arena->bytes += sizeof *block + size + MALLOC_OVERHEAD;
    return block->data;
}

char *arena_copy(struct arena *arena, struct bytes data)
{
    char *copy = arena_alloc(arena, data.len + 1);
    return data.len ? memcpy(copy, data.data, data.len) : copy;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;
        free(arena->blocks);
        arena->blocks = next;
    }
    arena->bytes = 0;
}
