/* Reads a file into the change stream, as holes, new chunks and chunks that the worker has. */
#pragma once

#include "guest/snapshot/chunks.h"
#include "guest/snapshot/output.h"

struct content {
    /* The caller sets these. */
    int fd;
    const char *path; /* for errors */
    int64_t size;
    bool may_have_holes;
    const struct chunks *known; /* or NULL */
    size_t unread;              /* the first so many known chunks are taken to be there */
    struct buf *window;         /* to read into */
    struct progress progress;

    uint64_t hash;
    int64_t bytes;         /* without holes */
    struct chunks *chunks; /* a new list for the caller, if the file is large */
    bool is_kept;          /* some of it has been sent, so the output cannot be dropped */
};

/* Adds what belongs between CHANGE_FILE and CHANGE_FILE_END. It stays tentative while the file is
 * small or has only known chunks, and during a pause. */
bool content_read(struct content *content, struct output *output, struct error *err);

/* Whether the file begins with these chunks. False too if it cannot be read, or must stop. */
bool content_starts_with(int fd, const struct chunk *chunks, size_t count,
                         struct progress progress);

/* The bytes of the file without its holes. It reads none of them. */
int64_t content_count_bytes(int fd, int64_t size);
