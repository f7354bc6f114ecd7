/* URLs, through libcurl's parser, so that what is checked is what libcurl would use. */
#pragma once

#include <curl/curl.h>

#include "proto/mem.h"

#define AUTO_URL CLEANUP(url_cleanup)

/* NULL if it is no absolute URL. Any scheme will do. */
CURLU *url_parse(const char *text);

/* A part for the caller to free, or NULL if there is none. */
char *url_part(CURLU *url, CURLUPart part, unsigned flags);

void url_cleanup(CURLU **url);
