/* What file operations know about a file's encoding. A byte-order mark names it, and a file that is
 * valid UTF-8 is taken as that. For any other file it is unknown, and nothing guesses it. */
#pragma once

#include "guest/fs/file/file_job.h"
#include "lib/util/charset.h"

/* Ends every message about a file of unknown encoding. */
#define CONVERT_HINT                                                                               \
    "convert it with `iconv -f ENCODING -t UTF-8`, where ENCODING is the one it was saved in, "    \
    "such as CP1252, CP1251, GBK or CP932"

struct encoding {
    struct charset charset; /* by the byte-order mark, else UTF-8 */
    bool is_unknown;        /* no mark, and not valid UTF-8 */
    bool is_binary;         /* see window_is_binary */
};

/* Examines about the first `limit` bytes of an open file. */
bool encoding_examine(struct encoding *encoding, const struct file_job *job, int fd, int64_t limit,
                      struct error *err);

/* The first word of `text` that is how a read shows a word of `raw` that is not UTF-8, as a string
 * to free; or NULL. */
char *encoding_find_repeated_word(struct bytes raw, struct bytes text);

/* Whether a character of some multi-byte encoding, such as Shift-JIS, GBK, GB18030 or Big5, could
 * span the position `at` of `raw`. Their later bytes may have the values of ASCII characters. */
bool encoding_may_span(struct bytes raw, size_t at);

/* Whether this byte is a whole character in all of those encodings: ASCII's control characters, the
 * space, and the punctuation below `@`. */
bool encoding_is_separator(char byte);
