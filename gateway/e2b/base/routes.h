/* The tables of routes, each in the directory of its handlers. */
#pragma once

#include "gateway/e2b/base/call.h"

extern const struct e2b_route e2b_control_routes[];

/* On ENVD_PORT. */
extern const struct e2b_route e2b_health_routes[];
extern const struct e2b_route e2b_process_routes[];
extern const struct e2b_route e2b_file_routes[];

/* On INTERPRETER_PORT. */
extern const struct e2b_route e2b_interpreter_routes[];
