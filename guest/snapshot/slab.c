#include "guest/snapshot/slab.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(memory, size) ((void)0)
#endif

/* Sizes are rounded up to a multiple of STEP, and beyond MAX_STEPPED to a power of two. */
#define STEP ((size_t)8)
#define MAX_STEPPED ((size_t)512)
#define DOUBLINGS 7
#define MAX_POOLED (MAX_STEPPED << DOUBLINGS) /* anything larger is a mapping of its own */
#define BLOCK_BYTES ((size_t)MIB)

static void *free_lists[MAX_STEPPED / STEP + DOUBLINGS + 1];
static char *block;
static size_t block_left;

static void *map_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        fputs("boxfleet-guest: out of memory\n", stderr);
        abort();
    }
    madvise(pages, size, MADV_DONTFORK);
    return pages;
}

/* Rounds *size up to that of the list. */
static void **free_list_for(size_t *size)
{
    size_t steps = (MIN(MAX(*size, STEP), MAX_STEPPED) + STEP - 1) / STEP;
    size_t doublings = 0;
    while (steps * STEP << doublings < *size)
        doublings++;
    *size = steps * STEP << doublings;
    return &free_lists[steps + doublings];
}

void *slab_alloc(size_t size)
{
    if (size > MAX_POOLED)
        return map_pages(size);
    void **list = free_list_for(&size);
    void *memory = *list;
    if (memory) {
        ASAN_UNPOISON_MEMORY_REGION(memory, size);
        *list = *(void **)memory;
        return memset(memory, 0, size);
    }
    if (block_left < size) {
        block = map_pages(BLOCK_BYTES);
        block_left = BLOCK_BYTES;
    }
    block_left -= size;
    return block + block_left;
}

void slab_free(void *memory, size_t size)
{
    if (memory && size > MAX_POOLED) {
        munmap(memory, size);
    } else if (memory) {
        void **list = free_list_for(&size);
        *(void **)memory = *list;
        *list = memory;
        ASAN_POISON_MEMORY_REGION(memory, size);
    }
}
