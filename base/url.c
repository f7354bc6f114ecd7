#include "base/url.h"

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

void url_cleanup(CURLU **url)
{
    curl_url_cleanup(*url);
}
