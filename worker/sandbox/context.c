#include "worker/sandbox/context.h"

#include "lib/util/clock.h"

#define LEASE_POLL_MS 20

bool context_may_continue(const void *context, struct error *err)
{
    const struct context *self = context;
    return !(self->cancelled || *self->disowned) ||
           error_set(err, ERROR_CANCELLED, "the job was cancelled");
}

bool context_await_lease(const struct context *context, struct error *err)
{
    while (!*context->disowned && !services_have_lease(context->services))
        clock_sleep_ms(LEASE_POLL_MS);
    return !*context->disowned || context_may_continue(context, err);
}

void context_interrupt(struct context *context)
{
    ASSERT_ON_LOOP();
    if (context->interrupt)
        context->interrupt(context->interrupt_arg);
}

struct blob_dir context_blob_dir(const struct context *context, const char *name)
{
    return (struct blob_dir){context->services->store, context->subject.tenant, name};
}
