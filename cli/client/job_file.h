/* Incrementally splits a file of jobs into records. It may hold JSON Lines, an array, or multi-line
 * objects. A malformed record is passed on unchanged for the fleet to reject, and does not affect
 * the records after it. */
#pragma once

#include "lib/util/buf.h"

struct job_file {
    struct buf text; /* the caller appends to this */
    bool ended;      /* and sets this at the end of the file */

    bool started;
    bool in_array;
    size_t used;
    /* How far the current record has been scanned, and the state there. */
    size_t at;
    int depth;
    bool in_string;
    char last;
};

/* False if more text is needed, or there is none. The record lives until the next call. */
bool job_file_next(struct job_file *file, struct bytes *record);
