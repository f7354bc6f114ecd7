/* The dashboard's requests that read Redis. Each waits in one of two *threads*, so that a search
 * never holds up the overview. A thread is a thread with a connection, and serves one at a time. */
#pragma once

#include "lib/config/config.h"
#include "lib/net/httpd.h"

struct api *api_new(struct loop *loop, const struct config *config);

/* False if the path is none of its own. */
bool api_handle(struct api *api, struct evhttp_request *request);

/* After the loop has stopped, and before the server is freed. */
void api_free(struct api *api);
