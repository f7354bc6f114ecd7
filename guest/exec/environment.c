#include "guest/exec/environment.h"

#include <string.h>
#include <unistd.h>

json_object *environment_of(const struct exec_request *request)
{
    json_object *variables = json_object_new_object();
    js_set_str(variables, "PATH", FALLBACK_PATH);
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchrnul(*entry, '=');
        AUTO_FREE char *name = mem_strndup(*entry, (size_t)(equals - *entry));
        js_set_str(variables, name, equals + (*equals == '='));
    }
    js_set_str(variables, "PWD", request->workdir);
    if (request->pty)
        js_set_str(variables, "TERM", "xterm");
    JS_EACH (member, request->env)
        js_set(variables, member.key, json_object_get(member.value));

    if (request->venv) {
        js_set_str(variables, "VIRTUAL_ENV", request->venv);
        js_setf(variables, "PATH", "%s/bin:%s", request->venv, js_str(variables, "PATH"));
    }
    return variables;
}
