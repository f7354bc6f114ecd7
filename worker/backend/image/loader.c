#include "worker/backend/image/loader.h"

#include <errno.h>
#include <pthread.h>

#include "lib/obs/log.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define MAX_LOADS 8
#define POLL_MS 10

/* It can be used again once it is not running and has no waiters. */
struct load_slot {
    struct image_loader *loader;
    struct image_source source;
    pthread_t thread;
    bool needs_join;
    atomic_bool is_running;
    atomic_int waiters;

    /* The thread's, while it is running. */
    bool has_succeeded;
    struct image_pin pin;
    struct error err;
};

struct image_loader {
    const struct image_store *store;
    bool is_refresh;
    double stall_sec;
    pthread_mutex_t lock; /* for choosing a slot */
    struct load_slot slots[MAX_LOADS];
};

struct image_loader *image_loader_new(const struct image_store *store, bool is_refresh,
                                      double stall_sec)
{
    struct image_loader *loader = mem_alloc(sizeof *loader);
    loader->store = store;
    loader->is_refresh = is_refresh;
    loader->stall_sec = stall_sec;
    pthread_mutex_init(&loader->lock, NULL);
    return loader;
}

static void *run_load(void *arg)
{
    struct load_slot *slot = arg;
    const struct image_loader *loader = slot->loader;
    slot->has_succeeded = image_source_load(loader->store, &slot->source, loader->is_refresh,
                                            loader->stall_sec, &slot->pin, &slot->err);
    if (!slot->has_succeeded && !slot->waiters && !loader->store->is_stopping)
        log_warning("loading the image %s: %s", slot->source.name, slot->err.message);
    slot->is_running = false;
    return NULL;
}

static void join_thread(struct load_slot *slot)
{
    if (slot->needs_join)
        pthread_join(slot->thread, NULL);
}

static void start_load(struct image_loader *loader, struct load_slot *slot,
                       const struct image_source *source)
{
    join_thread(slot);
    slot->loader = loader;
    slot->source = *source;
    slot->is_running = true;
    errno = pthread_create(&slot->thread, NULL, run_load, slot);
    slot->needs_join = errno == 0;
    if (slot->needs_join)
        return;
    error_system(&slot->err, "starting a thread");
    slot->has_succeeded = false;
    slot->is_running = false;
}

/* Adds a waiter to the source's load. NULL if all slots are busy with others. */
static struct load_slot *join_load(struct image_loader *loader, const struct image_source *source)
{
    struct load_slot *same = NULL;
    struct load_slot *idle = NULL;
    pthread_mutex_lock(&loader->lock);
    for (struct load_slot *slot = loader->slots; slot < loader->slots + MAX_LOADS; slot++) {
        if (slot->is_running && text_equal(slot->source.name, source->name) &&
            text_equal(slot->source.stamp.text, source->stamp.text))
            same = slot;
        else if (!idle && !slot->is_running && !slot->waiters)
            idle = slot;
    }
    struct load_slot *slot = same ? same : idle;
    if (slot)
        slot->waiters++;
    if (slot && !same)
        start_load(loader, slot, source);
    pthread_mutex_unlock(&loader->lock);
    return slot;
}

static bool pause_briefly(const struct deadline *deadline, struct error *err)
{
    if (deadline_sleep(deadline, POLL_MS, err))
        return true;
    if (clock_ms() >= deadline->at_ms && err->code == ERROR_UNREACHABLE)
        error_set(err, ERROR_TIMED_OUT,
                  "it is still being loaded after start_sec: retry later, or raise start_sec");
    return false;
}

bool image_loader_await(struct image_loader *loader, const struct image_source *source,
                        const struct deadline *deadline, struct image_pin *pin, struct error *err)
{
    struct load_slot *slot;
    while (!(slot = join_load(loader, source)))
        if (!pause_briefly(deadline, err))
            return false;
    bool has_ended = true;
    while (has_ended && slot->is_running)
        has_ended = pause_briefly(deadline, err);
    bool has_succeeded = has_ended && slot->has_succeeded;
    if (has_succeeded)
        *pin = slot->pin;
    else if (has_ended)
        *err = slot->err;
    slot->waiters--;
    return has_succeeded;
}

void image_loader_free(struct image_loader *loader)
{
    for (size_t i = 0; i < MAX_LOADS; i++)
        join_thread(&loader->slots[i]);
    pthread_mutex_destroy(&loader->lock);
    free(loader);
}
