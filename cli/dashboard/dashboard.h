/* The dashboard's server: its static files and its JSON API. */
#pragma once

#include "lib/config/config.h"
#include "lib/event/loop.h"

#define DASHBOARD_ADDRESS "127.0.0.1:9465"

/* `hosts` is an array of the allowed Host headers, in addition to localhost and IP
 * addresses. It may be NULL, and like `config` it must outlive the dashboard. */
struct dashboard *dashboard_open(struct loop *loop, const struct config *config,
                                 const char *address, const json_object *hosts, struct error *err);
void dashboard_print_address(const struct dashboard *dashboard);

/* After the loop has stopped. */
void dashboard_free(struct dashboard *dashboard);
