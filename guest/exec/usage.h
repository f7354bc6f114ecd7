/* Measures what the sandbox uses, for the `metrics` of its session. */
#pragma once

#include "proto/guest.h"

/* Returns a new usage_reply. It reads only counters, and does not fork. */
json_object *usage_measure(const json_object *request);
