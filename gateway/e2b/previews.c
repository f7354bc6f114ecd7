/* What E2B's clients expect of a sandbox's ports. */
#include "gateway/e2b/base/identity.h"
#include "gateway/e2b/e2b.h"
#include "lib/util/text.h"

#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"

static void extend_error(json_object *body, const struct preview_error *error)
{
    if (error->session && !text_equal(error->session, e2b_session_of(error->target->id).text))
        return;
    const char *message = error->message;
    if (text_equal(error->code, "not_exposed") || text_equal(error->code, "session_paused"))
        message = "The sandbox was not found";
    if (text_equal(error->code, "not_listening") || text_equal(error->code, "no_sandbox"))
        message = "The sandbox is running but port is not open";
    if (text_equal(error->code, "permission_denied"))
        message = "The sandbox is private: send its traffic access token in " TRAFFIC_TOKEN_HEADER;
    js_set_int(body, "code", error->status);
    js_set_str(body, "message", message);
    js_set_str(body, "sandboxId", error->target->id);
    js_set_int(body, "port", error->target->port);
}

const struct preview_extension e2b_preview_extension = {
    .token_header = TRAFFIC_TOKEN_HEADER,
    .extend_error = extend_error,
};
