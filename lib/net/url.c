#include "lib/net/url.h"

#include <string.h>

#include "lib/util/text.h"

#define UNRESERVED "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"

CURLU *url_parse(const char *text)
{
    AUTO_URL CURLU *url = curl_url();
    bool parsed = curl_url_set(url, CURLUPART_URL, text, CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK;
    return parsed ? STEAL(url) : NULL;
}

char *url_part(CURLU *url, CURLUPart part, unsigned flags)
{
    char *text = NULL;
    if (curl_url_get(url, part, &text, flags) != CURLUE_OK)
        return NULL;
    char *copy = mem_strdup(text);
    curl_free(text);
    return copy;
}

bool url_is_http(CURLU *url)
{
    AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME, 0);
    return text_equal(scheme, "http") || text_equal(scheme, "https");
}

char *url_resolve(CURLU *base, const char *reference)
{
    AUTO_URL CURLU *url = curl_url_dup(base);
    unsigned flags = CURLU_NON_SUPPORT_SCHEME | CURLU_URLENCODE | CURLU_ALLOW_SPACE;
    return curl_url_set(url, CURLUPART_URL, reference, flags) == CURLUE_OK
               ? url_part(url, CURLUPART_URL, 0)
               : NULL;
}

char *url_show(CURLU *url)
{
    if (!url || !url_is_http(url))
        return mem_strdup("the URL");
    AUTO_FREE char *scheme = url_part(url, CURLUPART_SCHEME, 0);
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0);
    AUTO_FREE char *port = url_part(url, CURLUPART_PORT, 0);
    AUTO_FREE char *path = url_part(url, CURLUPART_PATH, 0);
    return mem_printf("%s://%.255s%s%s%.300s", scheme, host ? host : "", port ? ":" : "",
                      port ? port : "", path ? path : "");
}

void url_escape(struct buf *out, const char *text, const char *kept)
{
    for (; *text; text++)
        if (strchr(UNRESERVED, *text) || strchr(kept, *text))
            buf_add_char(out, *text);
        else
            buf_printf(out, "%%%02X", (unsigned char)*text);
}

char *url_unescape(const char *text, bool plus_is_space)
{
    AUTO_FREE char *spaced = mem_strdup(text);
    for (char *at = spaced; plus_is_space && (at = strchr(at, '+'));)
        *at = ' ';
    int len = 0;
    char *decoded = curl_easy_unescape(NULL, spaced, 0, &len);
    char *copy = decoded && strlen(decoded) == (size_t)len ? mem_strdup(decoded) : NULL;
    curl_free(decoded);
    return copy;
}

void url_cleanup(CURLU **url)
{
    curl_url_cleanup(*url);
}
