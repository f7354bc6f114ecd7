#include "worker/snapshot/repo.h"

#include "lib/util/clock.h"

static bool on_progress(void *arg, struct error *err)
{
    struct context *context = arg;
    context->progress_ms = clock_ms();
    return context_may_continue(context, err);
}

struct repo context_repo(struct context *context)
{
    return (struct repo){.store = context->services->store,
                         .tenant = context->subject.tenant,
                         .cache = context->services->piece_cache,
                         .on_progress = on_progress,
                         .arg = context};
}
