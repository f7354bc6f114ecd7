#include "worker/session/ledger.h"

#include <string.h>

#include "lib/util/text.h"

#define BUDGET ((size_t)(8 * MIB))

struct ledger_entry {
    TAILQ_ENTRY(ledger_entry) link;
    TAILQ_ENTRY(ledger_entry) whole_link;
    char *outcome; /* or NULL */
    char text[];   /* the other parts, each with its NUL */
};

void ledgers_init(struct ledgers *all)
{
    TAILQ_INIT(&all->whole);
}

void ledger_init(struct ledger *ledger, struct ledgers *all)
{
    ledger->all = all;
    TAILQ_INIT(&ledger->entries);
}

static void drop_outcome(struct ledgers *all, struct ledger_entry *entry)
{
    if (!entry->outcome)
        return;
    TAILQ_REMOVE(&all->whole, entry, whole_link);
    all->bytes -= strlen(entry->outcome);
    free(STEAL(entry->outcome));
}

void ledger_add(struct ledger *ledger, const char *const parts[LEDGER_PARTS])
{
    size_t size = 0;
    for (size_t i = 0; i < LEDGER_OUTCOME; i++)
        size += strlen(parts[i]) + 1;
    struct ledger_entry *entry = mem_alloc(sizeof *entry + size);
    char *at = entry->text;
    for (size_t i = 0; i < LEDGER_OUTCOME; i++)
        at = stpcpy(at, parts[i]) + 1;
    TAILQ_INSERT_TAIL(&ledger->entries, entry, link);
    ledger->count++;
    ledger->added++;
    if (!*parts[LEDGER_OUTCOME])
        return;

    struct ledgers *all = ledger->all;
    size = strlen(parts[LEDGER_OUTCOME]);
    while (all->bytes + size > BUDGET && !TAILQ_EMPTY(&all->whole))
        drop_outcome(all, TAILQ_FIRST(&all->whole));
    entry->outcome = mem_strndup(parts[LEDGER_OUTCOME], size);
    all->bytes += size;
    TAILQ_INSERT_TAIL(&all->whole, entry, whole_link);
}

void ledger_trim(struct ledger *ledger, size_t count)
{
    struct ledger_entry *entry = TAILQ_FIRST(&ledger->entries);
    for (struct ledger_entry *next; ledger->count > count; ledger->count--, entry = next) {
        next = TAILQ_NEXT(entry, link);
        TAILQ_REMOVE(&ledger->entries, entry, link);
        drop_outcome(ledger->all, entry);
        free(entry);
    }
}

void ledger_read(struct ledger *ledger, const json_object *json)
{
    ledger_trim(ledger, 0);
    for (size_t i = 0; i < js_len(json); i++) {
        const char *parts[LEDGER_PARTS];
        for (size_t part = 0; part < LEDGER_PARTS; part++)
            parts[part] = js_str_at(js_at(json, i), part);
        ledger_add(ledger, parts);
    }
}

json_object *ledger_write(const struct ledger *ledger, size_t room)
{
    size_t later_bytes = 0; /* of this entry's outcome and those after it */
    const struct ledger_entry *entry;
    TAILQ_FOREACH (entry, &ledger->entries, link)
        later_bytes += entry->outcome ? strlen(entry->outcome) : 0;

    json_object *json = json_object_new_array();
    TAILQ_FOREACH (entry, &ledger->entries, link) {
        json_object *parts = json_object_new_array_ext(LEDGER_PARTS);
        const char *at = entry->text;
        for (size_t part = 0; part < LEDGER_OUTCOME; part++, at += strlen(at) + 1)
            js_push_str(parts, at);
        js_push_str(parts, entry->outcome && later_bytes <= room ? entry->outcome : "");
        later_bytes -= entry->outcome ? strlen(entry->outcome) : 0;
        json_object_array_add(json, parts);
    }
    return json;
}

json_object *outcome_summary(json_object *outcome)
{
    static const char *const kept[] = {"status", "ok",          "exit_code", "signal",
                                       "error",  "result_blob", NULL};
    json_object *summary = json_object_new_object();
    JS_EACH (member, outcome)
        if (text_in(member.key, kept))
            js_set(summary, member.key, json_object_get(member.value));
    js_set_bool(summary, "output_dropped", true);
    return summary;
}
