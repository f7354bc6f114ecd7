/* run_script REDIS_URL: runs Redis scripts for tests/coord, through the typed calls' own tables.
 *
 * Each line of stdin is {"script": NAME, "id": DAEMON, "args": {...}}. Each line of stdout is the
 * reply's struct as JSON, with an "error" if the script failed. The first lists the scripts. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "coord/scripts.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"

#define ENUM(...)
#define RECORD(...)
#define SCRIPT(name, ...) &name##_script,
static const struct script *const scripts[] = {
#include "coord/script_table.h"
};

/* The lists of one call's arguments. */
struct allocations {
    void *items[16];
    size_t count;
};

static _Noreturn void refuse(const char *name)
{
    fprintf(stderr, "\"%s\" is not in coord/script_table.h\n", name);
    abort();
}

static void read_struct(const struct script_field *fields, json_object *object, char *value,
                        struct allocations *lists);

static void read_member(const struct script_field *field, json_object *json, void *member,
                        struct allocations *lists)
{
    struct script_list list = {.count = js_len(json)};
    unsigned index = 0;
    switch (field->kind) {
    case SCRIPT_TEXT:
        *(const char **)member = json_object_get_string(json);
        break;
    case SCRIPT_BYTES:
        *(struct bytes *)member = js_bytes(json);
        break;
    case SCRIPT_BOOL:
        *(bool *)member = json_object_get_boolean(json);
        break;
    case SCRIPT_INT:
    case SCRIPT_DECIMAL:
        *(int64_t *)member = json_object_get_int64(json);
        break;
    case SCRIPT_ENUM:
        while (!text_equal(field->names[index], json_object_get_string(json)))
            if (!field->names[++index])
                refuse(json_object_get_string(json));
        *(unsigned *)member = index;
        break;
    case SCRIPT_JSON:
        *(json_object **)member = json;
        break;
    case SCRIPT_STRUCT:
        read_struct(field->fields(), json, member, lists);
        break;
    case SCRIPT_LIST:
        assert(lists->count < COUNT_OF(lists->items));
        list.items = lists->items[lists->count++] = mem_alloc(list.count * field->size);
        for (size_t i = 0; i < list.count; i++)
            read_struct(field->fields(), js_at(json, i), list.items + i * field->size, lists);
        memcpy(member, &list, sizeof list);
        break;
    }
}

static void read_struct(const struct script_field *fields, json_object *object, char *value,
                        struct allocations *lists)
{
    JS_EACH (member, object) {
        const struct script_field *field = fields;
        while (field->name && !text_equal(field->name, member.key))
            field++;
        if (!field->name)
            refuse(member.key);
        if (member.value)
            read_member(field, member.value, value + field->offset, lists);
    }
}

static json_object *write_struct(const struct script_field *fields, const char *value);

static json_object *write_member(const struct script_field *field, const void *member)
{
    switch (field->kind) {
    case SCRIPT_TEXT:
        return *(char *const *)member ? json_object_new_string(*(char *const *)member) : NULL;
    case SCRIPT_BYTES: {
        const struct bytes *bytes = member;
        return bytes->data ? json_object_new_string_len(bytes->data, (int)bytes->len) : NULL;
    }
    case SCRIPT_BOOL:
        return json_object_new_boolean(*(const bool *)member);
    case SCRIPT_INT:
    case SCRIPT_DECIMAL:
        return json_object_new_int64(*(const int64_t *)member);
    case SCRIPT_ENUM:
        return json_object_new_string(field->names[*(const unsigned *)member]);
    case SCRIPT_JSON:
        return json_object_get(*(json_object *const *)member);
    case SCRIPT_STRUCT:
        return write_struct(field->fields(), member);
    case SCRIPT_LIST:
        break;
    }
    struct script_list list;
    memcpy(&list, member, sizeof list);
    json_object *items = json_object_new_array();
    for (size_t i = 0; i < list.count; i++)
        json_object_array_add(items, write_struct(field->fields(), list.items + i * field->size));
    return items;
}

static json_object *write_struct(const struct script_field *fields, const char *value)
{
    json_object *object = json_object_new_object();
    for (const struct script_field *field = fields; field->name; field++)
        js_set(object, field->name, write_member(field, value + field->offset));
    return object;
}

static const struct script *find_script(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        if (text_equal(scripts[i]->name, name))
            return scripts[i];
    refuse(name);
}

struct run {
    struct loop *loop;
    struct script_call *call;
    struct buf error;
};

static void on_reply(void *arg, const redisReply *reply)
{
    struct run *run = arg;
    if (script_failed(script_read(run->call, reply)))
        buf_add_text(&run->error, reply_failed(reply) ? reply_text(reply) : "malformed reply");
    loop_stop(run->loop);
}

static json_object *run_script(const struct config *config, json_object *request)
{
    const struct script *script = find_script(js_str(request, "script"));
    struct allocations lists = {0};
    AUTO_FREE char *args = mem_alloc(script->args_size);
    AUTO_FREE char *reply = mem_alloc(script->reply_size);
    read_struct(script->args(), js_get(request, "args"), args, &lists);
    struct run run = {.loop = loop_new(),
                      .call = script_prepare(script, args, reply, NULL, NULL, NULL)};
    while (lists.count)
        free(lists.items[--lists.count]);

    struct error err;
    struct pool *pool = pool_new(run.loop, 1);
    struct redis *redis = redis_open(run.loop, pool, config, js_str(request, "id"), &err);
    assert(redis);
    struct command command = script_command(redis, run.call);
    redis_send(redis, &command, on_reply, &run);
    loop_run(run.loop);
    pool_free(pool);
    redis_free(redis);
    loop_free(run.loop);

    json_object *result = write_struct(script->reply(), reply);
    if (run.error.len)
        js_set_bytes(result, "error", buf_bytes(&run.error));
    buf_free(&run.error);
    script_end(run.call);
    script_reply_free(reply);
    return result;
}

static void print_line(json_object *value)
{
    puts(js_text(value).data);
    fflush(stdout);
    json_object_put(value);
}

int main(int argc, char **argv)
{
    AUTO_CONFIG struct config config = {0};
    AUTO_JS json_object *flags = json_object_new_object();
    struct error err = {.message = "usage: run_script REDIS_URL"};
    js_set_str(flags, "redis", argv[argc - 1]);
    if (argc != 2 || !config_load(&config, flags, &err)) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    log_setup("run_script", LOG_WARNING, LOG_TEXT);

    json_object *names = json_object_new_array();
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        js_push_str(names, scripts[i]->name);
    print_line(names);

    AUTO_FREE char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        AUTO_JS json_object *request = js_parse(bytes_of(line));
        print_line(run_script(&config, request));
    }
    return EXIT_SUCCESS;
}
