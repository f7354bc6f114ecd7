#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/fs/fs.h"
#include "lib/util/clock.h"
#include "lib/util/spawn.h"
#include "worker/backend/command_attach.h"
#include "worker/backend/command_run.h"

#define ERRORS_MAX (64 * KIB)
#define FORGET_MS (10 * 60 * 1000)

struct silence {
    char *name;
    int errors;
    int count;
    int64_t first_ms;
    int64_t last_ms;
};

struct attach {
    struct codec codec;
    struct command_site *owner;
    char *name; /* NULL once the guest has responded */
    pid_t pid;
};

static void drop(struct command_site *self, struct silence *silence)
{
    map_remove(&self->silences, silence->name);
    fd_close(&silence->errors);
    free(silence->name);
    free(silence);
}

/* Counts an attach as unanswered until its first byte arrives. Takes ownership of `errors`. */
static void note_attach(struct command_site *self, const char *name, int errors)
{
    pthread_mutex_lock(&self->lock);
    MAP_EACH (item, &self->silences)
        if (clock_ms() - ((struct silence *)item.value)->last_ms > FORGET_MS)
            drop(self, item.value);
    struct silence *silence = map_get(&self->silences, name);
    if (!silence) {
        silence = mem_alloc(sizeof *silence);
        *silence = (struct silence){mem_strdup(name), -1, .first_ms = clock_ms()};
        map_put(&self->silences, silence->name, silence);
    }
    fd_close(&silence->errors);
    silence->errors = errors;
    silence->count++;
    silence->last_ms = clock_ms();
    pthread_mutex_unlock(&self->lock);
}

void attaches_forget(struct command_site *self, const char *name)
{
    pthread_mutex_lock(&self->lock);
    struct silence *silence = map_get(&self->silences, name);
    if (silence)
        drop(self, silence);
    pthread_mutex_unlock(&self->lock);
}

struct silence_report attaches_report(struct command_site *self, const char *name,
                                      struct buf *words)
{
    struct silence_report report = {0};
    pthread_mutex_lock(&self->lock);
    const struct silence *silence = map_get(&self->silences, name);
    if (silence) {
        report = (struct silence_report){silence->count, clock_ms() - silence->first_ms};
        char text[2 * COMMAND_WORDS_MAX];
        off_t end = MAX(lseek(silence->errors, 0, SEEK_CUR), 0);
        off_t len = MIN(end, (off_t)sizeof text);
        ssize_t got = pread(silence->errors, text, (size_t)len, end - len);
        command_add_words(words, (struct bytes){text, (size_t)MAX(got, 0)});
    }
    pthread_mutex_unlock(&self->lock);
    return report;
}

void attaches_free(struct backend_instance *instance)
{
    struct command_site *self = (struct command_site *)instance;
    MAP_EACH (item, &self->silences)
        drop(self, item.value);
    map_free(&self->silences);
}

static const char *attach_decode(struct codec *codec, struct buf *raw, struct buf *plain,
                                 struct buf *raw_out)
{
    (void)raw_out;
    struct attach *attach = (struct attach *)codec;
    if (raw->len && attach->name) {
        attaches_forget(attach->owner, attach->name);
        mem_set(&attach->name, NULL);
    }
    buf_add(plain, raw->data, raw->len);
    buf_consume(raw, raw->len);
    return NULL;
}

static void attach_free(struct codec *codec)
{
    struct attach *attach = (struct attach *)codec;
    kill(-attach->pid, SIGKILL);
    spawn_abandon(attach->pid);
    free(attach->name);
    free(attach);
}

/* A fixed-size memfd for stderr. Unlike a pipe it needs no reader, and never blocks the writer. */
static int open_errors(void)
{
    AUTO_FD int fd = memfd_create("attach-errors", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool sealed =
        fd >= 0 && ftruncate(fd, ERRORS_MAX) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_GROW) == 0;
    return sealed ? fd_steal(&fd) : -1;
}

bool attaches_start(struct backend_instance *instance, const char *name, struct wire *wire,
                    struct error *err)
{
    struct command_site *self = (struct command_site *)instance;
    int ends[2];
    AUTO_FD int errors = open_errors();
    if (errors < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return error_system(err, "the attach command: preparing its descriptors");
    AUTO_FD int ours = ends[0];
    AUTO_FD int theirs = ends[1];
    AUTO_JS json_object *args =
        command_line_fill(instance->profile->attach, instance, &(struct sandbox_order){name});
    AUTO_FREE char **argv = js_pointers(args);
    const int fds[] = {theirs, theirs, errors};
    pid_t pid = spawn_start(&(struct spawn){argv[0], argv, environ, fds, 3}, err);
    if (pid < 0)
        return error_prefix(err, "the attach command");
    note_attach(self, name, fd_steal(&errors));

    struct attach *attach = mem_alloc(sizeof *attach);
    *attach = (struct attach){
        {.decode = attach_decode, .free = attach_free}, self, mem_strdup(name), pid};
    fcntl(ours, F_SETFL, O_NONBLOCK);
    *wire = (struct wire){.fd = fd_steal(&ours), .codec = &attach->codec};
    return true;
}
