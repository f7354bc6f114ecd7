#include "guest/exec/sudo_listener.h"

#include "guest/base/identity.h"
#include "guest/base/proctree.h"
#include "guest/exec/children.h"
#include "guest/exec/oom.h"
#include "guest/exec/supervised_child.h"
#include "guest/sudo/sudo.h"

static int listener = -1;

bool sudo_listener_start(struct error *err)
{
    if (!identity_has_root())
        return true;
    struct sockaddr_un address;
    socklen_t size = sudo_address(&address);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return (listener >= 0 && bind(listener, (struct sockaddr *)&address, size) == 0 &&
            listen(listener, SOMAXCONN) == 0) ||
           error_system(err, "listening for sudo");
}

void sudo_listener_watch(struct poller *poller)
{
    poller_add(poller, listener, POLLIN);
}

void sudo_listener_serve(const struct poller *poller)
{
    if (!poller_is_ready(poller, listener))
        return;
    AUTO_FD int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    if (client < 0 ||
        getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
        return;
    if (peer.uid != identity_default_user()) {
        send(client, &(char){SUDO_REFUSED}, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        return;
    }
    pid_t ancestor = proctree_root_of(peer.pid);
    struct shim *shim = ancestor ? children_find_shim(ancestor) : NULL;
    if (shim)
        shim_send_sudo_client(shim, client);
    else if (ancestor && oom_fork_victim() == 0)
        sudo_monitor_exec(client);
}
