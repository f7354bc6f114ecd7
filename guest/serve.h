/* The guest's loop. */
#pragma once

#include "proto/error.h"

/* Returns only if it cannot start. It exits once no worker has pinged it for the grace time. */
bool serve_forever(int listener, const char *oom_counter, struct error *err);
