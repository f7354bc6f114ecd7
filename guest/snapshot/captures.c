#include "guest/snapshot/captures.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "guest/base/writers.h"
#include "guest/snapshot/watch.h"
#include "lib/util/text.h"

/* Each is "" if there is none. */
static char base_names[2][CAPTURE_SIZE] = {EMPTY_CAPTURE};
static char pending[CAPTURE_SIZE];

static struct {
    pthread_mutex_t lock;
    char capture[CAPTURE_SIZE];
    int events;
} unchanged = {PTHREAD_MUTEX_INITIALIZER};

static void set_name(char name[CAPTURE_SIZE], const char *text)
{
    snprintf(name, CAPTURE_SIZE, "%s", text ? text : "");
}

static bool is_named(const char *name, const char *base, const char *same_as)
{
    return *name && (text_equal(name, base) || text_equal(name, same_as));
}

bool captures_select(const char *base, const char *same_as)
{
    if (is_named(pending, base, same_as)) {
        index_commit();
    } else if (is_named(base_names[0], base, same_as) || is_named(base_names[1], base, same_as)) {
        index_roll_back();
    } else {
        captures_forget();
        return false;
    }
    if (!text_equal(base, base_names[0]) || same_as)
        set_name(base_names[1], same_as);
    set_name(base_names[0], base);
    set_name(pending, NULL);
    return true;
}

void captures_set_pending(const char *capture)
{
    set_name(pending, capture);
}

void captures_set_base(const char *capture)
{
    index_commit();
    set_name(base_names[0], capture);
    set_name(base_names[1], NULL);
    set_name(pending, NULL);
}

void captures_forget(void)
{
    index_reset();
    captures_set_base(NULL);
}

void captures_set_unchanged(const char *capture)
{
    pthread_mutex_lock(&unchanged.lock);
    set_name(unchanged.capture, capture);
    unchanged.events = watch_fd();
    pthread_mutex_unlock(&unchanged.lock);
}

bool captures_unchanged_since(char capture[CAPTURE_SIZE])
{
    int event_bytes = 0;
    pthread_mutex_lock(&unchanged.lock);
    set_name(capture, unchanged.capture);
    bool is_unchanged = *capture && writers_now().are_idle &&
                        ioctl(unchanged.events, FIONREAD, &event_bytes) == 0 && !event_bytes;
    pthread_mutex_unlock(&unchanged.lock);
    return is_unchanged;
}
