#include "guest/base/identity.h"

#include <unistd.h>

static bool has_root;
static uid_t default_id;

void identity_enable_root(uid_t default_user)
{
    has_root = true;
    default_id = default_user;
}

bool identity_has_root(void)
{
    return has_root;
}

uid_t identity_default_user(void)
{
    return has_root ? default_id : geteuid();
}

gid_t identity_default_group(void)
{
    return has_root ? default_id : getegid();
}
