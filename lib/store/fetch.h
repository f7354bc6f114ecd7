/* Downloads a URL that a job names, within the settings url_allow, url_timeout_sec and
 * url_max_redirects. It blocks. No error quotes a URL's query, fragment, user or password. */
#pragma once

#include "lib/config/config.h"
#include "lib/fs/tar.h"

struct fetch {
    const struct config *config;
    struct sink sink;
    int64_t max_bytes;
    const char *limit; /* the setting that `max_bytes` comes from */
    bool (*may_continue)(const void *arg, struct error *err); /* polled every 100 ms */
    const void *arg;

    /* From the response or the URL, or NULL. The caller frees them. The name is untrusted. */
    char *mime;
    char *name;
};

/* Fails with URL_NOT_ALLOWED, FETCH_FAILED, TOO_LARGE, or the error of `sink` or `may_continue`. */
bool fetch_url(struct fetch *fetch, const char *url, struct error *err);
