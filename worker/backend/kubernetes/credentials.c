#include <string.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "worker/backend/kubernetes/cluster.h"
#include "worker/backend/subprocess.h"

#define PLUGIN_SEC 30
#define RENEW_EARLY_MS 10000

bool credentials_use_plugin(struct credentials *credentials, json_object *exec, const char *dir,
                            json_object *server, struct error *err)
{
    const char *command = js_str(exec, "command");
    if (!command || text_equal(js_str(exec, "interactiveMode"), "Always"))
        return error_set(err, ERROR_SYSTEM,
                         "the user's exec plugin needs a command that runs without a terminal");
    AUTO_JS json_object *info = json_object_new_object();
    js_set_str(info, "kind", "ExecCredential");
    js_copy_member(info, exec, "apiVersion");
    json_object *spec = js_object(info, "spec");
    js_set_bool(spec, "interactive", false);
    if (js_bool(exec, "provideClusterInfo"))
        js_set(spec, "cluster", js_copy(server));

    json_object *argv = credentials->plugin = json_object_new_array();
    js_push_str(argv, "env");
    js_pushf(argv, "KUBERNETES_EXEC_INFO=%s", js_text(info).data);
    for (size_t i = 0; i < js_len(js_get(exec, "env")); i++) {
        json_object *variable = js_at(js_get(exec, "env"), i);
        json_object *value = js_get(variable, "value");
        js_pushf(argv, "%s=%s", js_str_or(variable, "name", "_"),
                 value ? json_object_get_string(value) : "");
    }
    AUTO_FREE char *path = strchr(command, '/') ? path_resolve(dir, command) : NULL;
    js_push_str(argv, path ? path : command);
    for (size_t i = 0; i < js_len(js_get(exec, "args")); i++) {
        json_object *word = js_at(js_get(exec, "args"), i); /* YAML may have made it a number */
        js_push_str(argv, word ? json_object_get_string(word) : "");
    }
    pthread_mutex_init(&credentials->lock, NULL);
    return true;
}

static bool run_plugin(struct credentials *credentials, struct error *err)
{
    AUTO_BUF struct buf output = {0};
    AUTO_FREE char **argv = js_pointers(credentials->plugin);
    struct subprocess run = {.argv = argv, .input = -1, .seconds = PLUGIN_SEC, .output = &output};
    if (!subprocess_run(&run, err))
        return error_prefix(err, "the kubeconfig's exec plugin");
    AUTO_JS json_object *credential = js_parse(buf_bytes(&output));
    json_object *status = js_get(credential, "status");
    if (!js_str(status, "token"))
        return error_set(err, ERROR_SYSTEM,
                         "the kubeconfig's exec plugin gave no token: if it gives certificates, "
                         "use a service account's token instead");
    mem_set(&credentials->token, js_str(status, "token"));
    if (!timestamp_parse(js_str_or(status, "expirationTimestamp", ""), &credentials->expires_ms))
        credentials->expires_ms = INT64_MAX;
    return true;
}

static bool get_plugin_token(struct credentials *credentials, bool was_rejected, struct buf *token,
                             struct error *err)
{
    pthread_mutex_lock(&credentials->lock);
    bool is_fresh = !was_rejected && clock_wall_ms() + RENEW_EARLY_MS < credentials->expires_ms;
    bool is_good = is_fresh || run_plugin(credentials, err);
    if (is_good)
        buf_add_text(token, credentials->token);
    pthread_mutex_unlock(&credentials->lock);
    return is_good;
}

bool credentials_get_token(void *arg, bool was_rejected, struct buf *token, struct error *err)
{
    struct credentials *credentials = arg;
    if (credentials->plugin) {
        if (!get_plugin_token(credentials, was_rejected, token, err))
            return false;
    } else if (credentials->file) {
        if (!fs_read_file(AT_FDCWD, credentials->file, token, MIB))
            return error_system(err, "reading the token in %s", credentials->file);
    } else if (credentials->token) {
        buf_add_text(token, credentials->token);
    }
    buf_truncate(token, strcspn(buf_text(token), " \r\n"));
    return true;
}

void credentials_free(struct credentials *credentials)
{
    free(credentials->file);
    free(credentials->token);
    js_cleanup(&credentials->plugin);
}
