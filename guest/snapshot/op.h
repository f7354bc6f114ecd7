/* The operations of the snapshot thread. Each returns a new reply, or NULL on failure. */
#pragma once

#include "guest/snapshot/call.h"

json_object *op_save(struct call *call, struct error *err);
json_object *op_restore(struct call *call, struct error *err);
