/* Passes one request through a tunnel, and its response back, in constant memory. After an upgrade
 * it relays their bytes. */
#pragma once

#include "gateway/core/call.h"
#include "lib/net/transport.h"

struct exchange;

/* Each takes the contents of `tunnel`, and finishes the call later. `head` is from
 * access_write_request. */
struct exchange *exchange_start(struct http_call *call, struct transport *tunnel,
                                struct bytes head);
struct exchange *exchange_start_tcp(struct http_call *call, struct transport *tunnel);

void exchange_free(struct exchange *exchange); /* as its call is finished; takes NULL */
