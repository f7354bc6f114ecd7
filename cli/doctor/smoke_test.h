/* Puts an instance through the life of one sandbox, as a worker would. */
#pragma once

#include "worker/backend/backend.h"

struct smoke_test {
    struct backend_instance *instance;
    bool (*may_continue)(const void *arg, struct error *err);

    int64_t start_ms;  /* how long it took until the guest answered */
    int64_t exit_code; /* of the command `exit 0` */
};

/* Creates, attaches, greets, runs, lists and destroys. The error says which step failed. */
bool smoke_test_run(struct smoke_test *trial, struct error *err);
