/* A Host is taken for a port's only if it is that port's origin. The input is the Host, and after a
 * newline the setting preview_url. */
#include "gateway/ports/target.h"
#include "lib/util/text.h"
#include "tests/fuzz/fuzz.h"

static void check_host(const struct preview_base *base, const char *host)
{
    struct preview_target target;
    if (!preview_target_read(&target, base, host))
        return;
    assert(target.port >= 1 && target.port <= UINT16_MAX);
    assert(strspn(target.id, "0123456789abcdef") == EXPOSURE_ID_DIGITS);
    AUTO_FREE char *name = mem_printf("%d-%s.%s", target.port, target.id, base->domain);
    assert(strcspn(host, ":") == strlen(name) && strncasecmp(host, name, strlen(name)) == 0);
}

void fuzz(struct bytes input)
{
    static const char id[] = "0123456789abcdef0123456789abcdef";
    AUTO_FREE char *text = mem_strndup(input.data, input.len);
    char *url = text;
    const char *host = strsep(&url, "\n");
    struct config config = {.gateway_listen = "127.0.0.1:8470", .preview_url = url};
    struct preview_base base;
    struct error err;
    if (!preview_base_read(&base, &config, &err))
        return;
    check_host(&base, host);

    AUTO_FREE char *origin = preview_origin(&base, 80, id);
    const char *own = strstr(origin, "://") + 3;
    struct preview_target target;
    assert(!strpbrk(own, "/@?# \r\n"));
    assert(preview_target_read(&target, &base, own) && target.port == 80 &&
           text_equal(target.id, id));
}
