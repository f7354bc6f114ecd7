/* Finds the API server and the worker's credentials, with the same precedence as kubectl. */
#include <string.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/base64.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/yaml.h"
#include "worker/backend/kubernetes/cluster.h"

#define ACCOUNT_DIR "/var/run/secrets/kubernetes.io/serviceaccount"

static void choose_namespace(struct cluster *cluster, const char *fallback)
{
    const char *chosen = cluster->instance.profile->namespace;
    cluster->namespace = mem_strdup(chosen ? chosen : fallback && *fallback ? fallback : "default");
}

static bool use_service_account(struct cluster *cluster, const char *host, struct error *err)
{
    const char *port = getenv("KUBERNETES_SERVICE_PORT");
    AUTO_BUF struct buf namespace = {0};
    if (!fs_read_file(AT_FDCWD, ACCOUNT_DIR "/ca.crt", &cluster->rest.keys.authority, MIB) ||
        !fs_read_file(AT_FDCWD, ACCOUNT_DIR "/namespace", &namespace, KIB))
        return error_set(err, ERROR_SYSTEM,
                         "this pod has no service account in " ACCOUNT_DIR
                         ": set its automountServiceAccountToken, or the profile's kubeconfig");
    buf_truncate(&namespace, strcspn(buf_text(&namespace), "\n"));
    choose_namespace(cluster, namespace.data);
    cluster->credentials.file = mem_strdup(ACCOUNT_DIR "/token");
    bool is_ipv6 = strchr(host, ':');
    AUTO_FREE char *url = mem_printf("https://%s%s%s:%s", is_ipv6 ? "[" : "", host,
                                     is_ipv6 ? "]" : "", port ? port : "443");
    return rest_open(&cluster->rest, url, err);
}

/* The member `kind` of the entry `name` in the list of that kind. */
static json_object *find_entry(json_object *config, const char *kind, const char *name,
                               struct error *err)
{
    AUTO_FREE char *plural = mem_printf("%ss", kind);
    json_object *entries = js_get(config, plural);
    AUTO_BUF struct buf known = {0};
    for (size_t i = 0; i < js_len(entries); i++) {
        json_object *entry = js_at(entries, i);
        if (name && text_equal(js_str(entry, "name"), name) && js_get(entry, kind))
            return js_get(entry, kind);
        buf_add_item(&known, js_str_or(entry, "name", "?"));
    }
    error_set(err, ERROR_SYSTEM, "it has no %s \"%s\": choose among its %s (%s)", kind,
              name ? name : "", plural, buf_text(&known));
    return NULL;
}

/* Reads the member KEY-data, or else the file that KEY names, if there is either. */
static bool read_pem(json_object *entry, const char *key, const char *dir, struct buf *pem,
                     struct error *err)
{
    AUTO_FREE char *inline_key = mem_printf("%s-data", key);
    if (*js_str_or(entry, inline_key, ""))
        return base64_decode(pem, js_bytes(js_get(entry, inline_key)), err) ||
               error_prefix(err, "%s", inline_key);
    if (!*js_str_or(entry, key, ""))
        return true;
    AUTO_FREE char *path = path_resolve(dir, js_str(entry, key));
    return fs_read_file(AT_FDCWD, path, pem, MIB) || error_system(err, "reading %s", path);
}

/* Ignoring these keys would use another identity or route than the kubeconfig specifies. */
static bool refuse_unsupported(json_object *entry, struct error *err)
{
    static const char *const keys[] = {"proxy-url", "auth-provider", "username", "as", NULL};
    JS_EACH (member, entry)
        if (member.value && text_in(member.key, keys))
            return error_set(err, ERROR_SYSTEM,
                             "%s is not supported: reach the server directly, with a client "
                             "certificate, a token or an exec plugin",
                             member.key);
    return true;
}

static bool use_user(struct cluster *cluster, json_object *user, json_object *server,
                     const char *dir, struct error *err)
{
    struct tls_keys *keys = &cluster->rest.keys;
    if (!refuse_unsupported(user, err) ||
        !read_pem(user, "client-certificate", dir, &keys->certificate, err) ||
        !read_pem(user, "client-key", dir, &keys->key, err))
        return false;
    if (js_str(user, "tokenFile"))
        cluster->credentials.file = path_resolve(dir, js_str(user, "tokenFile"));
    else if (js_str(user, "token"))
        cluster->credentials.token = mem_strdup(js_str(user, "token"));
    else if (js_get(user, "exec"))
        return credentials_use_plugin(&cluster->credentials, js_get(user, "exec"), dir, server,
                                      err);
    return true;
}

static bool use_config(struct cluster *cluster, json_object *config, const char *dir,
                       struct error *err)
{
    const char *name = cluster->instance.profile->context;
    json_object *context =
        find_entry(config, "context", name ? name : js_str(config, "current-context"), err);
    json_object *server =
        context ? find_entry(config, "cluster", js_str(context, "cluster"), err) : NULL;
    if (!server || !refuse_unsupported(server, err))
        return false;
    choose_namespace(cluster, js_str(context, "namespace"));

    struct rest *rest = &cluster->rest;
    rest->keys.skip_verify = js_bool(server, "insecure-skip-tls-verify");
    rest->tls_name = mem_strdup(js_str(server, "tls-server-name"));
    if (!read_pem(server, "certificate-authority", dir, &rest->keys.authority, err))
        return false;
    if (*js_str_or(context, "user", "")) {
        json_object *user = find_entry(config, "user", js_str(context, "user"), err);
        if (!user || !use_user(cluster, user, server, dir, err))
            return false;
    }
    return rest_open(rest, js_str_or(server, "server", ""), err);
}

static bool use_file(struct cluster *cluster, const char *name, struct error *err)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_FREE char *path = path_resolve(here ? here : "/", name);
    AUTO_FREE char *dir = path_parent(path);
    AUTO_BUF struct buf text = {0};
    if (!fs_read_file(AT_FDCWD, path, &text, 16 * MIB))
        return error_system(err, "name a kubeconfig in the profile or in KUBECONFIG: reading %s",
                            path);
    AUTO_JS json_object *config = yaml_parse(buf_bytes(&text), err);
    if (config && use_config(cluster, config, *dir ? dir : "/", err))
        return true;
    err->code = ERROR_SYSTEM;
    return error_prefix(err, "the kubeconfig %s", path);
}

bool cluster_find(struct cluster *cluster, struct error *err)
{
    const struct profile *profile = cluster->instance.profile;
    cluster->rest = (struct rest){
        .what = "the Kubernetes API",
        .hint = "check that the cluster is up, and the server in the kubeconfig",
        .tls_hint = "check the server, its authority and the client certificate in the kubeconfig",
        .get_token = credentials_get_token,
        .arg = &cluster->credentials};
    if (profile->kubeconfig)
        return use_file(cluster, profile->kubeconfig, err);

    const char *files = getenv("KUBECONFIG");
    if (files && strchr(files, ':'))
        return error_set(err, ERROR_SYSTEM,
                         "KUBECONFIG lists several files: name one in the profile's kubeconfig");
    if (files && *files)
        return use_file(cluster, files, err);

    const char *host = getenv("KUBERNETES_SERVICE_HOST");
    AUTO_FREE char *fallback = path_join(getenv("HOME") ? getenv("HOME") : "/", ".kube/config");
    bool in_pod = host && *host && !profile->context && !fs_exists(AT_FDCWD, fallback);
    return in_pod ? use_service_account(cluster, host, err) : use_file(cluster, fallback, err);
}
