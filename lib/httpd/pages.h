/* A small read-only server, for probes, metrics and the dashboard. */
#pragma once

#include "lib/httpd/httpd.h"

struct httpd *pages_open(struct loop *loop, const char *address, httpd_fn *fn, void *arg,
                         struct error *err);

/* Refuses the request, and returns false, unless it is a GET or a HEAD. */
bool pages_check_method(struct httpd_request *request);

/* httpd_reply, with headers that keep browsers from caching it or using it in another site. */
void pages_reply(struct httpd_request *request, int status, const char *type, struct bytes body);
