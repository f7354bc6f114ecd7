/* A request of E2B's API. A handler owns it until one of the functions here, or of its `http` or
 * `request`, finishes it. That frees it and its `state` at once, and stops its jobs' callbacks.
 * A client's hang-up finishes it too, while its jobs go on. */
#pragma once

#include "gateway/core/call.h"
#include "gateway/e2b/base/identity.h"

struct e2b_call;

enum e2b_protocol {
    E2B_REST,   /* errors have a numeric `code` */
    E2B_UNARY,  /* of Connect */
    E2B_STREAM, /* of Connect: the request and the reply are in envelopes */
};

enum e2b_guard {
    GUARD_KEY,          /* an API key */
    GUARD_TOKEN,        /* the sandbox's access token */
    GUARD_EITHER_TOKEN, /* that, or its traffic token, which is all that an SDK sends on some */
    GUARD_NONE,         /* the handler admits the call itself */
};

/* A table of these ends with a row without `method`. */
struct e2b_route {
    const char *method; /* "*" for any */
    const char *path;   /* `*` matches a segment, or at the end all the rest */
    void (*handle)(struct e2b_call *call);
    enum e2b_guard guard;
    enum e2b_protocol protocol;
    bool reads_body; /* the handler does, with events of its own that include on_close */
};

struct e2b_call {
    struct gateway *gateway;
    struct http_call *http;
    struct httpd_request *request;
    const struct e2b_route *route; /* NULL if there is none */
    char *argument;                /* what `*` has matched */

    /* Empty unless the request's head names a sandbox, or after e2b_call_set_sandbox. */
    char sandbox_id[SANDBOX_ID_SIZE];
    struct e2b_session_name session;

    json_object *body;  /* an object, empty if the request has no body; NULL with `reads_body` */
    int64_t body_bytes; /* that it counts against the tenant */

    /* The handler's. */
    void *state;
    loop_fn *free_state;

    LIST_HEAD(, e2b_pending_job) jobs;
};

struct e2b_call *e2b_call_new(struct gateway *gateway, struct httpd_request *request);

/* False if no sandbox has such an id. It has then refused the call. */
bool e2b_call_set_sandbox(struct e2b_call *call, const char *id);

/* Admits a call for its sandbox, by the header X-Access-Token. False if it has refused it. */
bool e2b_call_admit_token(struct e2b_call *call);

/* Makes a hang-up finish it. So it is when a handler gets it, but for one with `reads_body`. */
void e2b_call_end_on_hangup(struct e2b_call *call);

/* Empties `body`, for a call that may last long. */
void e2b_call_drop_body(struct e2b_call *call);

/* The rest finish the call. */

void e2b_reply(struct e2b_call *call, int status, json_object *body); /* which may be NULL */

/* Connect's code follows from the status. A reply that has begun gets it in its last envelope, or
 * if it is no stream of Connect, is cut short. */
void e2b_refuse(struct e2b_call *call, int status, const char *format, ...) PRINTF_LIKE(3, 4);

/* The status and the words by which the SDKs know that the sandbox is not running. */
void e2b_refuse_gone(struct e2b_call *call, bool is_paused);
