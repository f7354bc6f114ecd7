/* A streaming parser of multipart/form-data (RFC 7578). It does no I/O, and copies no content. */
#pragma once

#include "lib/util/buf.h"
#include "lib/util/error.h"

#define MULTIPART_MAX_HEAD ((size_t)(16 * KIB)) /* a part's headers */

enum multipart_event {
    MULTIPART_MORE,  /* call again with what is left, under MULTIPART_MAX_HEAD, and more after it */
    MULTIPART_BEGIN, /* of a part, with its `name` and `filename` */
    MULTIPART_DATA,  /* the part's next bytes */
    MULTIPART_END,   /* of the part */
    MULTIPART_ERROR, /* INVALID_JOB */
};

struct multipart {
    enum {
        MULTIPART_AT_START,
        MULTIPART_IN_PREAMBLE,
        MULTIPART_AFTER_DELIMITER,
        MULTIPART_IN_PART,
        MULTIPART_COMPLETE, /* the last delimiter has come, and the rest is ignored */
    } state;
    char *delimiter;

    /* Of the current part, or NULL. They have no NUL, but need not be UTF-8. */
    char *name;
    char *filename;
};

#define AUTO_MULTIPART CLEANUP(multipart_free)

bool multipart_is_form(const char *content_type); /* which may be NULL */

/* Fails if the type has no valid boundary. */
bool multipart_open(struct multipart *parser, const char *content_type, struct error *err);

/* Takes from the start of `input`. For MULTIPART_DATA, `data` is a slice of what it took. */
enum multipart_event multipart_next(struct multipart *parser, struct bytes *input,
                                    struct bytes *data, struct error *err);

void multipart_free(struct multipart *parser);
