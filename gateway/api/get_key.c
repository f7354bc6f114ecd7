/* GET /v1/key */
#include "gateway/api/api.h"

void api_get_key(struct http_call *call, const char *id)
{
    (void)id;
    AUTO_JS json_object *reply = json_object_new_object();
    js_set_str(reply, "id", call->key.id);
    js_set_str(reply, "tenant", call->key.tenant);
    if (call->key.profiles)
        js_set(reply, "profiles", js_copy(call->key.profiles));
    http_call_reply(call, HTTP_OK, js_text(reply));
}
