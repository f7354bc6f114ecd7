#include "guest/transport/proxy_ssh.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/base/fdpass.h"
#include "lib/fs/fs.h"
#include "lib/util/js.h"
#include "lib/util/path.h"
#include "lib/util/spawn.h"
#include "lib/util/text.h"

#define PROXY_URL_START "http://127.0.0.1:"
#define MAX_REPLY 4096
#define SSH_FAILURE 255
#define NOT_FOUND 127

const char *const proxy_ssh_programs[] = {"ssh", "scp", "sftp", NULL};

bool proxy_ssh_is_called(const char *program)
{
    return text_in(path_base(program), proxy_ssh_programs) ||
           text_equal(path_base(program), PROXY_SSH_CONNECT);
}

/* 0 if the command has unset the variable, or has chosen another proxy. */
static uint16_t port_from_environment(void)
{
    const char *url = getenv("https_proxy");
    return url && text_starts(url, PROXY_URL_START)
               ? (uint16_t)strtoul(url + strlen(PROXY_URL_START), NULL, 10)
               : 0;
}

/* Opens a tunnel, and passes its socket to ssh. */
static int connect_to(const char *host, const char *port)
{
    struct sockaddr_in proxy = {AF_INET, htons(port_from_environment()), {htonl(INADDR_LOOPBACK)}};
    AUTO_FREE char *target = mem_printf(strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(fd, (struct sockaddr *)&proxy, sizeof proxy) != 0 ||
        dprintf(fd, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", target, target) < 0) {
        fprintf(stderr, "boxfleet: connecting to the proxy: %s\n", strerror(errno));
        return SSH_FAILURE;
    }
    /* A byte at a time, as the server's greeting follows. */
    char reply[MAX_REPLY] = "";
    for (size_t len = 0; len < sizeof reply - 1 && !text_ends(reply, "\r\n\r\n"); len++)
        if (read(fd, reply + len, 1) != 1)
            break;
    if (text_starts(reply, "HTTP/1.1 200"))
        return fdpass_send(STDOUT_FILENO, &fd, 1) ? 0 : SSH_FAILURE;
    fprintf(stderr, "%.*s\n", (int)strcspn(reply, "\r"), *reply ? reply : "the proxy hung up");
    return SSH_FAILURE;
}

/* Finds the real program on the PATH, and the directory of the links. */
static char *find_real(const char *name, char **links)
{
    AUTO_FREE char *search = mem_strdup(getenv("PATH"));
    for (char *rest = search, *dir; (dir = strsep(&rest, ":"));) {
        AUTO_FREE char *marker = path_join(dir, PROXY_SSH_CONNECT);
        char *found = NULL;
        if (fs_exists(AT_FDCWD, marker))
            mem_set(links, dir);
        else if (*links && (found = spawn_find(name, dir)))
            return found;
    }
    return spawn_find(name, "/usr/local/bin:/usr/bin:/bin");
}

static json_object *with_options(char **argv, const char *const *options)
{
    json_object *words = json_object_new_array();
    js_push_str(words, path_base(argv[0])); /* ssh starts itself by this name for a jump host */
    for (; *options; options++)
        js_push_str(words, *options);
    for (argv++; *argv; argv++)
        js_push_str(words, *argv);
    return words;
}

/* The settings that ssh would use for these arguments, one on each line. */
static char *ask_settings(const char *ssh, char **argv)
{
    AUTO_JS json_object *words = with_options(argv, (const char *[]){"-G", NULL});
    AUTO_FREE char **arguments = js_pointers(words);
    AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_FD int output = fs_memory_file("ssh", bytes_of(""));
    struct error ignored;
    pid_t pid = spawn_start(&(struct spawn){.path = ssh,
                                            .argv = arguments,
                                            .envp = environ,
                                            .fds = (int[]){null, output, null},
                                            .fd_count = 3},
                            &ignored);
    AUTO_BUF struct buf settings = {0};
    buf_add_char(&settings, '\n');
    if (pid > 0 && waitpid(pid, NULL, 0) == pid && lseek(output, 0, SEEK_SET) == 0)
        fs_read_all(output, &settings, MIB);
    return buf_steal(&settings);
}

static bool needs_proxy(const char *ssh, char **argv)
{
    AUTO_FREE char *settings = ask_settings(ssh, argv);
    const char *host = strstr(settings, "\nhostname ");
    if (!host || strstr(settings, "\nproxycommand ") || strstr(settings, "\nproxyjump "))
        return false;
    host += strlen("\nhostname ");
    AUTO_FREE char *item = mem_printf(",%.*s,", (int)strcspn(host, "\n"), host);
    AUTO_FREE char *direct = mem_printf(",%s,", getenv("no_proxy") ? getenv("no_proxy") : "");
    return !strstr(direct, item);
}

int proxy_ssh_main(char **argv)
{
    const char *name = path_base(argv[0]);
    if (text_equal(name, PROXY_SSH_CONNECT))
        return argv[1] && argv[2] ? connect_to(argv[1], argv[2]) : SSH_FAILURE;

    AUTO_FREE char *links = strchr(argv[0], '/') ? path_parent(argv[0]) : NULL;
    AUTO_FREE char *real = find_real(name, &links);
    if (!real) {
        fprintf(stderr, "boxfleet: %s: command not found\n", name);
        return NOT_FOUND;
    }
    AUTO_FREE char *ssh = links ? path_join(links, "ssh") : NULL;
    AUTO_FREE char *command =
        links ? mem_printf("-oProxyCommand=%s/" PROXY_SSH_CONNECT " %%h %%p", links) : NULL;
    const char *options[3] = {0};
    if (links && !text_equal(name, "ssh")) { /* these start ssh by its full path */
        options[0] = "-S";
        options[1] = ssh;
    } else if (links && port_from_environment() && needs_proxy(real, argv)) {
        options[0] = command;
        options[1] = "-oProxyUseFdpass=yes";
    }
    AUTO_JS json_object *words = with_options(argv, options);
    AUTO_FREE char **arguments = js_pointers(words);
    execv(real, arguments);
    fprintf(stderr, "boxfleet: %s: %s\n", real, strerror(errno));
    return SSH_FAILURE;
}
