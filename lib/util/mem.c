#include "lib/util/mem.h"

#include <stdio.h>
#include <string.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("boxfleet: out of memory\n", stderr);
        abort();
    }
    return memory;
}

/* glibc's calloc bypasses the per-thread cache, which holds blocks of up to this size. */
#define MAX_CACHED 1024

void *mem_alloc(size_t size)
{
    if (size > MAX_CACHED)
        return checked(calloc(1, size));
    void *memory = checked(malloc(size ? size : 1));
    explicit_bzero(memory, size); /* the compiler would turn malloc and memset into calloc */
    return memory;
}

void *mem_resize(void *memory, size_t size)
{
    return checked(realloc(memory, size ? size : 1));
}

char *mem_strdup(const char *text)
{
    return text ? checked(strdup(text)) : NULL;
}

char *mem_strndup(const char *text, size_t len)
{
    return checked(strndup(text, len));
}

char *mem_vprintf(const char *format, va_list args)
{
    char first[256]; /* most texts are short, and vasprintf allocates more than once */
    va_list again;
    va_copy(again, args);
    int len = vsnprintf(first, sizeof first, format, args);
    char *text = checked(len < 0 ? NULL : malloc((size_t)len + 1));
    if ((size_t)len < sizeof first)
        memcpy(text, first, (size_t)len + 1);
    else
        vsnprintf(text, (size_t)len + 1, format, again);
    va_end(again);
    return text;
}

char *mem_printf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = mem_vprintf(format, args);
    va_end(args);
    return text;
}

void *mem_grow(void *items, size_t count, size_t item_size)
{
    /* The capacity is the count rounded up to a power of two, so it need not be stored. */
    bool full = (count & (count - 1)) == 0;
    return full ? mem_resize(items, (count ? count * 2 : 1) * item_size) : items;
}

void mem_set(char **slot, const char *text)
{
    char *copy = mem_strdup(text);
    free(*slot);
    *slot = copy;
}

void mem_cleanup(void *slot)
{
    free(*(void **)slot);
}

void *mem_steal(void *slot)
{
    void *pointer = *(void **)slot;
    *(void **)slot = NULL;
    return pointer;
}
