/* Strings and UTF-8. */
#pragma once

#include "lib/util/buf.h"

#define WORD_MAX 64
#define TRUNCATION_MARK "\n[... cut ...]\n"

bool text_equal(const char *a, const char *b); /* either may be NULL */
bool text_starts(const char *text, const char *prefix);
bool text_ends(const char *text, const char *suffix);

/* For a NULL-terminated list. The index of a text that is not in it is that of the NULL. */
size_t text_index(const char *text, const char *const *list);
bool text_in(const char *text, const char *const *list);

/* "s", or "" if `count` is 1. */
const char *text_plural(int64_t count);

/* A word is 1 to 64 of [A-Za-z0-9_.-], and starts with a letter or digit. */
bool text_is_word(const char *text);

/* Whether `text` is plausibly a misspelling, an abbreviation or an extension of `name`. */
bool text_is_near(const char *text, const char *name);

/* The name in the NULL-terminated list with the smallest edit distance, preferring those for which
 * text_is_near holds. Suggest the result only if it does. */
const char *text_nearest(const char *text, const char *const *names);

/* Writes 2 * len digits and a NUL. */
void text_hex(char *out, const void *data, size_t len);

/* Orders an array of strings for qsort. */
int text_compare(const void *a, const void *b);

bool text_is_ascii(struct bytes text);

/* Returns the length of the character at `text`, or 0 if it is incomplete or invalid. */
size_t utf8_decode(const char *text, size_t len, uint32_t *point);
void utf8_encode(struct buf *out, uint32_t point);
bool utf8_valid(struct bytes text);
size_t utf8_valid_prefix(struct bytes text);

/* Appends `text` with U+FFFD in place of each invalid byte. Returns whether there was one. */
bool utf8_scrub(struct buf *out, struct bytes text);

/* Returns `len` minus the length of an incomplete last character. */
size_t utf8_complete_len(const char *text, size_t len);

/* Appends the start of `head` and the end of `tail`, at most `limit` bytes in all, truncated at
 * character boundaries. TRUNCATION_MARK separates them unless the limit is small. */
void utf8_join_ends(struct buf *out, struct bytes head, struct bytes tail, size_t limit);
