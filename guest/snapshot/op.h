/* The operations of the snapshot thread. Each returns a new reply, or NULL on failure. */
#pragma once

#include "guest/snapshot/exchange.h"

json_object *op_save(struct exchange *exchange, struct error *err);
json_object *op_restore(struct exchange *exchange, struct error *err);
