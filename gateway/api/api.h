/* The native API. openapi.json describes it. */
#pragma once

#include "gateway/core/call.h"

void api_serve(struct gateway *gateway, struct httpd_request *request);
error_writer_fn api_write_error;

/* The routes. `id` is the rest of the path, for those that have one. */
typedef void route_fn(struct http_call *call, const char *id);
route_fn api_post_job, api_get_job, api_post_blob, api_get_key, api_get_description;
