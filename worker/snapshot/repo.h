#pragma once

#include "worker/sandbox/context.h"
#include "worker/snapshot/tree/pack.h"

/* The part of the store of the context's tenant. Work in it stops when the context does. */
struct repo context_repo(struct context *context);
