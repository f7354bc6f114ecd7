#include "gateway/e2b/base/routes.h"

const struct e2b_route e2b_health_routes[] = {
    {0},
};
