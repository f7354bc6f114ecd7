/* URLs, through libcurl's parser, so that what is checked is what libcurl would use. */
#pragma once

#include <curl/curl.h>

#include "lib/util/buf.h"

#define AUTO_URL CLEANUP(url_cleanup)

/* NULL unless it is an absolute URL. Any scheme is accepted. */
CURLU *url_parse(const char *text);

/* A part for the caller to free, or NULL if there is none. */
char *url_part(CURLU *url, CURLUPart part, unsigned flags);

bool url_is_http(CURLU *url); /* or https */

/* Resolves `reference`, which may be relative, against `base`. NULL if it is malformed. */
char *url_resolve(CURLU *base, const char *reference);

/* The URL for messages: without user, password, query or fragment. Accepts NULL. */
char *url_show(CURLU *url);

/* Appends `text`, percent-encoding all but letters, digits, "-._~" and the bytes of `kept`. */
void url_escape(struct buf *out, const char *text, const char *kept);

/* Decodes percent-encoding, for the caller to free. NULL if that would give a NUL. */
char *url_unescape(const char *text, bool plus_is_space);

void url_cleanup(CURLU **url);
