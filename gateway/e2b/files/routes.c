#include "gateway/e2b/base/routes.h"

const struct e2b_route e2b_file_routes[] = {
    {0},
};
