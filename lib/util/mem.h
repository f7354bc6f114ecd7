/* Allocation and scoped cleanup. Every size that input controls is bounded before it gets here, so
 * running out of memory aborts and no caller checks for NULL. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>

#define KIB 1024LL
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define CLEANUP(function) __attribute__((cleanup(function)))

/* Frees the pointer when it leaves scope, unless STEAL has handed it over. */
#define AUTO_FREE CLEANUP(mem_cleanup)
#define STEAL(pointer) ((__typeof__(pointer))mem_steal(&(pointer)))

void *mem_alloc(size_t size); /* zeroed */
void *mem_resize(void *memory, size_t size);
char *mem_strdup(const char *text); /* NULL gives NULL */
char *mem_strndup(const char *text, size_t len);
char *mem_printf(const char *format, ...) PRINTF_LIKE(1, 2);
char *mem_vprintf(const char *format, va_list args) PRINTF_LIKE(1, 0);

/* In a PRINTF_LIKE function: declares `text`, the formatted string, with AUTO_FREE. */
#define FORMAT_VARARGS(text, format)                                                               \
    va_list args;                                                                                  \
    va_start(args, format);                                                                        \
    AUTO_FREE char *text = mem_vprintf(format, args);                                              \
    va_end(args)

/* Grows an array to hold index `count`. Only this function may have allocated the array. */
void *mem_grow(void *items, size_t count, size_t item_size);

/* Frees *slot and stores a copy of `text`, which may be NULL. */
void mem_set(char **slot, const char *text);

void mem_cleanup(void *slot);
void *mem_steal(void *slot);
