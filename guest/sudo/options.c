#include <getopt.h>
#include <string.h>

#include "guest/sudo/private.h"

static const struct option long_options[] = {{"user", required_argument, NULL, 'u'},
                                             {"group", required_argument, NULL, 'g'},
                                             {"chdir", required_argument, NULL, 'D'},
                                             {"preserve-env", optional_argument, NULL, 'E'},
                                             {"set-home", no_argument, NULL, 'H'},
                                             {"login", no_argument, NULL, 'i'},
                                             {"shell", no_argument, NULL, 's'},
                                             {"background", no_argument, NULL, 'b'},
                                             {"validate", no_argument, NULL, 'v'},
                                             {"reset-timestamp", no_argument, NULL, 'k'},
                                             {"remove-timestamp", no_argument, NULL, 'K'},
                                             {"list", no_argument, NULL, 'l'},
                                             {"version", no_argument, NULL, 'V'},
                                             {"help", no_argument, NULL, 'h'},
                                             {"askpass", no_argument, NULL, 'A'},
                                             {"non-interactive", no_argument, NULL, 'n'},
                                             {"prompt", required_argument, NULL, 'p'},
                                             {"stdin", no_argument, NULL, 'S'},
                                             {0}};

static const char *without_hash(const char *name)
{
    return name + (*name == '#');
}

static void apply(struct sudo_options *options, int letter)
{
    if (letter == 'u')
        options->user = without_hash(optarg);
    else if (letter == 'g')
        options->group = without_hash(optarg);
    else if (letter == 'D')
        options->directory = optarg;
    else if (letter == 'E' && !optarg) /* the variables of a list are kept anyway */
        options->preserves_env = true;
    else if (letter == 'H')
        options->sets_home = true;
    else if (letter == 'i')
        options->is_login = true;
    else if (letter == 's')
        options->is_shell = true;
    else if (letter == 'b')
        options->is_background = true;
    else if (letter == 'v' || letter == 'K')
        options->action = SUDO_VALIDATE;
    else if (letter == 'l')
        options->action = SUDO_LIST;
    else if (letter == 'V')
        options->action = SUDO_VERSION;
    else if (letter == 'h')
        options->action = SUDO_HELP;
}

static bool is_assignment(const char *word)
{
    size_t name_len = strcspn(word, "=/");
    return name_len && word[name_len] == '=';
}

bool sudo_options_parse(struct sudo_options *options, int argc, char **argv)
{
    *options = (struct sudo_options){.assignments = mem_alloc((size_t)argc * sizeof(char *))};
    bool resets_timestamp = false;
    for (optind = 0;;) {
        int letter = getopt_long(argc, argv, "+u:g:D:EHisbvkKlVhAnp:S", long_options, NULL);
        if (letter == '?')
            return false;
        resets_timestamp |= letter == 'k';
        if (letter != -1)
            apply(options, letter);
        else if (optind < argc && is_assignment(argv[optind]))
            options->assignments[options->assignment_count++] = argv[optind++];
        else
            break;
    }
    options->command = argv + optind;
    bool has_command = *options->command || options->is_login || options->is_shell;
    if (options->action == SUDO_RUN && !has_command && resets_timestamp)
        options->action = SUDO_VALIDATE;
    return options->action != SUDO_RUN || has_command;
}

void sudo_options_free(struct sudo_options *options)
{
    free(options->assignments);
}
