#include "worker/jobs/handlers.h"

#define HANDLER_ROW(name, ...) [JOB_##name] = &name##_handler,
const struct job_handler *const job_handlers[JOB_KIND_COUNT] = {
    JOB_TYPES(HANDLER_ROW, MESSAGE_MEMBER)};
