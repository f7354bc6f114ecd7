#include "gateway/e2b/base/routes.h"

const struct e2b_route e2b_interpreter_routes[] = {
    {0},
};
