/* The dashboard's endpoints that read Redis. Two threads, each with its own connection and queue,
 * serve them, so that a slow search never delays the overview. */
#pragma once

#include "lib/config/config.h"
#include "lib/httpd/pages.h"

struct api *api_new(struct loop *loop, const struct config *config);

/* Returns false, without replying, if the path is not one of its endpoints. */
bool api_handle(struct api *api, struct httpd_request *request);

/* After the loop has stopped, and before the server is freed. */
void api_free(struct api *api);
