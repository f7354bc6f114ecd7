#include "guest/snapshot/link_calls.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "guest/base/proctree.h"
#include "guest/base/thread.h"
#include "guest/snapshot/inodes.h"
#include "guest/snapshot/link_filter.h"
#include "guest/snapshot/status.h"

#define MAX_CALLS 4096 /* beyond them a walk costs little more than the links did */
#define STACK_BYTES ((size_t)(256 * KIB))

struct call {
    uint64_t device;
    uint64_t inode; /* its number, or 0 if the file is unknown */
    pid_t thread;
    bool is_marked;    /* in this round */
    bool has_returned; /* before this round */
};

static int listener = -1;

/* The lock guards the rest. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_observing;
static struct call calls[MAX_CALLS];
static size_t count;
static size_t overflows;
static size_t overflows_before_round;

static void add(struct call call)
{
    if (count == MAX_CALLS) {
        count = MAX_CALLS / 2;
        memcpy(calls, calls + count, count * sizeof *calls);
        overflows++;
    }
    calls[count++] = call;
}

/* The guest's file jobs link only the new files that they have written. The caller goes on while
 * the lock is held, so it is runnable by the time that its call can be seen. */
static void observe(const struct seccomp_notif *request)
{
    struct call call = {.thread = (pid_t)request->pid};
    bool is_own = getsid(call.thread) == getsid(0);
    bool is_evaded = link_filter_is_evaded(request);
    struct statx source;
    if (!is_own && !is_evaded && link_filter_find_source(request, &source)) {
        call.device = status_device(&source);
        call.inode = source.stx_ino;
    }
    pthread_mutex_lock(&lock);
    if (is_evaded)
        is_observing = false;
    else if (!is_own)
        add(call);
    link_filter_continue(listener, request);
    pthread_mutex_unlock(&lock);
}

static _Noreturn void observe_forever(void)
{
    for (struct seccomp_notif request;;)
        if (link_filter_receive(listener, &request))
            observe(&request);
}

bool link_calls_start(struct error *err)
{
    listener = link_filter_install();
    pthread_mutex_lock(&lock);
    is_observing = listener >= 0;
    pthread_mutex_unlock(&lock);
    return listener < 0 || thread_start(observe_forever, STACK_BYTES, err);
}

static void mark(struct call *call)
{
    call->is_marked = true;
    ROOTS_EACH (root) {
        struct entry *entry = inodes_first_name(status_inode(root, call->device, call->inode));
        if (entry)
            index_mark(entry, root->has_mapping_times ? 0 : MARK_READ);
        if (entry &&
            entry->now.is_pristine) /* an overlay copies up only the name that was linked */
            inodes_mark_other_names(entry, 0);
    }
}

/* Only a thread's latest call can still be under way. */
void link_calls_begin_round(void)
{
    struct table threads = {0};
    pthread_mutex_lock(&lock);
    overflows_before_round = overflows;
    for (size_t i = count; i-- > 0;) {
        struct call *call = &calls[i];
        bool is_latest = !table_has_key(&threads, (uint64_t)call->thread);
        if (is_latest)
            table_add_key(&threads, (uint64_t)call->thread);
        call->has_returned = call->has_returned || !is_latest || !proctree_may_run(call->thread);
        mark(call);
    }
    pthread_mutex_unlock(&lock);
    table_free(&threads);
}

void link_calls_mark_new(void)
{
    pthread_mutex_lock(&lock);
    for (size_t i = count; i-- > 0 && !calls[i].is_marked;)
        mark(&calls[i]);
    pthread_mutex_unlock(&lock);
}

bool link_calls_are_known(void)
{
    pthread_mutex_lock(&lock);
    bool are_known = is_observing && !overflows;
    for (size_t i = 0; are_known && i < count; i++)
        are_known = calls[i].inode;
    pthread_mutex_unlock(&lock);
    return are_known;
}

void link_calls_forget(void)
{
    pthread_mutex_lock(&lock);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!calls[i].has_returned)
            calls[kept++] = calls[i];
    count = kept;
    overflows -= overflows_before_round;
    overflows_before_round = 0;
    pthread_mutex_unlock(&lock);
}
