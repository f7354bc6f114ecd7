#include <string.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/path.h"
#include "lib/util/text.h"
#include "lib/util/timestamp.h"
#include "worker/backend/command_run.h"
#include "worker/backend/kubernetes/cluster.h"

#define PLUGIN_SEC 30
#define RENEW_EARLY_MS 10000

bool login_use_plugin(struct login *login, json_object *exec, const char *folder,
                      json_object *server, struct error *err)
{
    const char *command = js_str(exec, "command");
    if (!command || text_equal(js_str(exec, "interactiveMode"), "Always"))
        return error_set(err, ERROR_SYSTEM,
                         "the user's exec plugin needs a command that runs without a terminal");
    AUTO_JS json_object *info = json_object_new_object();
    js_set_str(info, "kind", "ExecCredential");
    js_copy_member(info, exec, "apiVersion");
    json_object *spec = json_child(info, "spec");
    js_set_bool(spec, "interactive", false);
    if (js_bool(exec, "provideClusterInfo"))
        js_set(spec, "cluster", js_copy(server));

    json_object *argv = login->plugin = json_object_new_array();
    js_push_str(argv, "env");
    js_pushf(argv, "KUBERNETES_EXEC_INFO=%s", js_text(info).data);
    for (size_t i = 0; i < js_len(js_get(exec, "env")); i++) {
        json_object *variable = js_at(js_get(exec, "env"), i);
        json_object *value = js_get(variable, "value");
        js_pushf(argv, "%s=%s", js_str_or(variable, "name", "_"),
                 value ? json_object_get_string(value) : "");
    }
    AUTO_FREE char *path = strchr(command, '/') ? path_resolve(folder, command) : NULL;
    js_push_str(argv, path ? path : command);
    for (size_t i = 0; i < js_len(js_get(exec, "args")); i++) {
        json_object *word = js_at(js_get(exec, "args"), i); /* YAML may have made it a number */
        js_push_str(argv, word ? json_object_get_string(word) : "");
    }
    pthread_mutex_init(&login->lock, NULL);
    return true;
}

static bool run_plugin(struct login *login, struct error *err)
{
    AUTO_BUF struct buf output = {0};
    AUTO_FREE char **argv = js_pointers(login->plugin);
    struct command_run run = {.argv = argv, .input = -1, .seconds = PLUGIN_SEC, .output = &output};
    if (!command_run(&run, err))
        return error_prefix(err, "the kubeconfig's exec plugin");
    AUTO_JS json_object *credential = js_parse(buf_bytes(&output));
    json_object *status = js_get(credential, "status");
    if (!js_str(status, "token"))
        return error_set(err, ERROR_SYSTEM,
                         "the kubeconfig's exec plugin gave no token: if it gives certificates, "
                         "use a service account's token instead");
    mem_set(&login->token, js_str(status, "token"));
    if (!timestamp_parse(js_str_or(status, "expirationTimestamp", ""), &login->expires_ms))
        login->expires_ms = INT64_MAX;
    return true;
}

static bool ask_plugin(struct login *login, bool was_refused, struct buf *token, struct error *err)
{
    pthread_mutex_lock(&login->lock);
    bool is_fresh = !was_refused && clock_wall_ms() + RENEW_EARLY_MS < login->expires_ms;
    bool is_good = is_fresh || run_plugin(login, err);
    if (is_good)
        buf_add_text(token, login->token);
    pthread_mutex_unlock(&login->lock);
    return is_good;
}

bool login_get_token(void *arg, bool was_refused, struct buf *token, struct error *err)
{
    struct login *login = arg;
    if (login->plugin) {
        if (!ask_plugin(login, was_refused, token, err))
            return false;
    } else if (login->file) {
        if (!fs_read_file(AT_FDCWD, login->file, token, MIB))
            return error_system(err, "reading the token in %s", login->file);
    } else if (login->token) {
        buf_add_text(token, login->token);
    }
    buf_truncate(token, strcspn(buf_text(token), " \r\n"));
    return true;
}

void login_free(struct login *login)
{
    free(login->file);
    free(login->token);
    js_cleanup(&login->plugin);
}
