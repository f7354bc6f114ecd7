/* The bearer token for an API server. It changes while a worker runs. */
#pragma once

#include <pthread.h>

#include "lib/util/error.h"
#include "lib/util/js.h"

/* At most one of the first three is used. With none, there is no token. */
struct login {
    char *file;
    char *token;
    json_object *plugin; /* the command of a credential plugin */

    pthread_mutex_t lock; /* over `token` if there is a plugin, and the rest */
    int64_t expires_ms;   /* since 1970 */
};

/* `exec` is that member of a kubeconfig's user, and `folder` holds the file. `server` is what the
 * plugin may ask to be told of the cluster. */
bool login_use_plugin(struct login *login, json_object *exec, const char *folder,
                      json_object *server, struct error *err);

/* The `get_token` of a struct rest, for a struct login. */
bool login_get_token(void *arg, bool was_refused, struct buf *token, struct error *err);
void login_free(struct login *login);
