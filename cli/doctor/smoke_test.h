/* Takes one sandbox of a backend instance through its lifecycle, as a worker would. */
#pragma once

#include "worker/backend/backend.h"

struct smoke_test {
    struct backend_instance *instance;
    bool (*may_continue)(const void *arg, struct error *err);

    int64_t start_ms;  /* how long it took until the guest answered */
    int64_t exit_code; /* of the command `exit 0` */
};

/* Creates a sandbox, attaches, runs a command, lists and destroys it. An error names the step. */
bool smoke_test_run(struct smoke_test *test, struct error *err);
