#include <string.h>

#include "lib/fs/fs.h"
#include "lib/util/base64.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "worker/backend/docker/engine.h"

#define HUB "index.docker.io"

char *docker_registry_of(const char *image)
{
    size_t len = strcspn(image, "/");
    AUTO_FREE char *first = mem_strndup(image, len);
    bool is_host = image[len] && (strpbrk(first, ".:") || text_equal(first, "localhost"));
    return is_host && !text_equal(first, "docker.io") ? STEAL(first) : mem_strdup(HUB);
}

/* The keys of "auths" are hosts, or URLs of them. */
static json_object *find_login(json_object *config, const char *registry)
{
    JS_EACH (login, js_get(config, "auths")) {
        const char *scheme_end = strstr(login.key, "://");
        const char *host = scheme_end ? scheme_end + 3 : login.key;
        AUTO_FREE char *bare = mem_strndup(host, strcspn(host, "/"));
        if (text_equal(bare, "docker.io") ? text_equal(registry, HUB) : text_equal(bare, registry))
            return login.value;
    }
    return NULL;
}

/* What `docker login` stored for the image's registry, as a header. NULL if there is nothing. */
static char *login_header(const char *image)
{
    AUTO_FREE char *dir = docker_config_dir();
    AUTO_FREE char *path = path_join(dir, "config.json");
    AUTO_FREE char *registry = docker_registry_of(image);
    AUTO_BUF struct buf file = {0};
    AUTO_JS json_object *config =
        fs_read_file(AT_FDCWD, path, &file, MIB) ? js_parse(buf_bytes(&file)) : NULL;
    json_object *login = find_login(config, registry);
    if (!login)
        return NULL;

    AUTO_JS json_object *auth = json_object_new_object();
    js_set_str(auth, "serveraddress", registry);
    js_copy_member(auth, login, "username");
    js_copy_member(auth, login, "password");
    js_copy_member(auth, login, "identitytoken");
    struct error ignored;
    AUTO_BUF struct buf pair = {0};
    base64_decode(&pair, js_bytes(js_get(login, "auth")), &ignored);
    const char *colon = strchr(buf_text(&pair), ':');
    if (colon) {
        js_set_bytes(auth, "username", (struct bytes){pair.data, (size_t)(colon - pair.data)});
        js_set_str(auth, "password", colon + 1);
    }
    AUTO_BUF struct buf encoded = {0};
    base64_encode(&encoded, js_text(auth));
    for (char *at = encoded.data; (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
    return mem_printf("X-Registry-Auth: %s", encoded.data);
}

/* A pull that fails midway has already returned 200, and reports the error in its progress
 * lines. */
static bool on_progress(void *arg, json_object *line)
{
    const char *failure = js_str_or(js_get(line, "errorDetail"), "message", js_str(line, "error"));
    if (failure)
        backend_quote(arg, bytes_of(failure), 1000);
    return !failure;
}

bool docker_pull(struct engine *engine, const struct deadline *deadline, struct error *err)
{
    const char *image = deadline->spec->profile->image;
    AUTO_BUF struct buf query = {0};
    url_escape(&query, image, "");
    if (!strchr(path_base(image), ':')) /* or the engine would pull every tag */
        buf_add_text(&query, "&tag=latest");

    AUTO_BUF struct buf failure = {0};
    AUTO_FREE char *login = login_header(image);
    AUTO_REST_CALL struct rest_call call = {"POST", .header = login, .deadline = deadline,
                                            .on_line = on_progress, .arg = &failure};
    bool answered = rest_call(&engine->rest, &call, err, "/images/create?fromImage=%s", query.data);
    if (answered && !failure.len)
        return true;
    if (!answered && err->code != ERROR_SYSTEM)
        return error_prefix(err, "pulling the image %s", image);
    return error_set(err, ERROR_SYSTEM,
                     "pulling the image %s: %s: check its name, and that the worker's user has run "
                     "`docker login` if it is private",
                     image, answered ? buf_text(&failure) : err->message);
}
