/* The handlers of the control plane. A path's argument is a sandbox's id, or a template's name. */
#pragma once

#include "gateway/e2b/base/call.h"

void e2b_create(struct e2b_call *call);
void e2b_fork(struct e2b_call *call);
void e2b_connect(struct e2b_call *call);

void e2b_get(struct e2b_call *call);
void e2b_list(struct e2b_call *call);
void e2b_get_metrics(struct e2b_call *call);

void e2b_kill(struct e2b_call *call);
void e2b_pause(struct e2b_call *call);
void e2b_set_timeout(struct e2b_call *call);
void e2b_set_retention(struct e2b_call *call);
void e2b_set_network(struct e2b_call *call);

void e2b_create_snapshot(struct e2b_call *call);
void e2b_list_snapshots(struct e2b_call *call);
void e2b_delete_snapshot(struct e2b_call *call);
void e2b_find_template(struct e2b_call *call);
