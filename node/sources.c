/* Where settings come from: flags, then variables, then the INI file. */
#include "node/options.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { INI_LINE_MAX = 4096 };

/* Debian's inih takes its longest line from this variable. Other builds fix it at 200 bytes. */
extern int ini_max_line __attribute__((weak)); // NOLINT(readability-redundant-declaration)

struct reading {
    struct config *config;
    struct problem *problem;
    uint64_t given, given_in_file; /* A bit for each option. */
    FILE *file;
    int line;
    bool failed;
};

static uint64_t bit_of(const struct config_option *option)
{
    return UINT64_C(1) << (option - options);
}

static bool is_flag_only(const struct config_option *option)
{
    return option->offset == offsetof(struct config, help) ||
           option->offset == offsetof(struct config, version);
}

static bool give(struct reading *reading, const struct config_option *option, const char *value,
                 const char *prefix, const char *source)
{
    struct problem cause;
    reading->given |= bit_of(option);
    return option_set(option, reading->config, value, &cause) ||
           problem_set(reading->problem, "%s%s: %s", prefix, source, cause.text);
}

static bool read_flags(struct reading *reading, int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        const char *flag = strcmp(argv[i], "-h") == 0 ? "--help" : argv[i];
        const char *end = strchrnul(flag, '='), *value = *end ? end + 1 : "";
        const struct config_option *option = NULL;
        if (strncmp(flag, "--", 2) == 0)
            option =
                option_find((struct slice){(const uint8_t *)flag + 2, (size_t)(end - flag) - 2});
        if (option == NULL)
            return problem_set(reading->problem, "'%.*s' is not an option; see qnode --help",
                               (int)(end - flag), flag);
        if (*end == '\0' && option->kind == OPTION_TOGGLE)
            value = "true";
        else if (*end == '\0' && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
            value = argv[++i];
        if (!give(reading, option, value, "--", option->name))
            return false;
    }
    return true;
}

/* Unknown QNODE_* variables are no mistake: Kubernetes sets some for a service of that name. */
static bool read_variables(struct reading *reading)
{
    for (const struct config_option *option = options; option < options + option_count; option++) {
        char name[64];
        snprintf(name, sizeof name, "QNODE_%s", option->name);
        for (char *at = name; *at != '\0'; at++)
            *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
        const char *value = getenv(name);
        bool wanted = !(reading->given & bit_of(option)) && !is_flag_only(option);
        if (wanted && value != NULL && value[0] != '\0' && !give(reading, option, value, "", name))
            return false;
    }
    return true;
}

static void fail_line(struct reading *reading, const char *subject, const char *cause)
{
    problem_set(reading->problem, "%s, line %d: %s%s%s", reading->config->file, reading->line,
                subject, subject[0] ? ": " : "", cause);
    reading->failed = true;
}

/* Drops indentation, which inih would take for a continued value, and reads any line ending. */
static char *next_line(char *line, int size, void *context)
{
    struct reading *reading = context;
    int length = 0, byte = EOF;
    reading->line++;
    while (!reading->failed && (byte = getc(reading->file)) != EOF && byte != '\n') {
        if (byte == '\r') {
            if ((byte = getc(reading->file)) != '\n')
                ungetc(byte, reading->file);
            break;
        }
        if (byte == 0xa0 && length > 0 && line[length - 1] == '\xc2') {
            length--; /* A no-break space, as pasted from a web page. */
            byte = ' ';
        }
        if (byte == '\0')
            fail_line(reading, "", "this is not UTF-8 text; save the file as UTF-8");
        else if (length + 3 >= size)
            fail_line(reading, "", "the line is too long; give this setting as a flag");
        else if (length > 0 || !isspace(byte))
            line[length++] = (char)byte;
    }
    line[length] = '\0';
    return reading->failed || (byte == EOF && length == 0) ? NULL : line;
}

/* Without a comment that follows it, or quotes around it. */
static void bare_value(const char *written, char value[INI_LINE_MAX])
{
    const char *end =
        written[0] == '"' || written[0] == '\'' ? strchr(written + 1, *written) : NULL;
    if (end != NULL) {
        written++;
    } else {
        for (end = written; *end && (*end != '#' || (end > written && !isblank(end[-1])));)
            end++;
        while (end > written && isblank(end[-1]))
            end--;
    }
    snprintf(value, INI_LINE_MAX, "%.*s", (int)(end - written), written);
}

static int take_key(void *context, const char *section, const char *key, const char *written)
{
    struct reading *reading = context;
    const struct config_option *option = option_find(slice_of(key));
    struct problem cause;
    char value[INI_LINE_MAX];
    bare_value(written, value);
    if (section[0] != '\0' && strcasecmp(section, "qnode") != 0)
        fail_line(reading, section, "no such section; use [qnode], or none");
    else if (option == NULL || is_flag_only(option))
        fail_line(reading, key, "no such key; the keys are the flags of qnode --help");
    else if (option->offset == offsetof(struct config, file))
        fail_line(reading, key, "one file cannot name another; move its settings here");
    else if (reading->given_in_file & bit_of(option))
        fail_line(reading, key, "set twice; remove one");
    else if (!(reading->given & bit_of(option)) &&
             !option_set(option, reading->config, value, &cause))
        fail_line(reading, key, cause.text);
    else
        reading->given_in_file |= bit_of(option);
    return !reading->failed;
}

static bool read_file(struct reading *reading)
{
    const char *path = reading->config->file;
    reading->file = fopen(path, "re");
    if (reading->file == NULL)
        return problem_set(reading->problem, "cannot read %s: %s", path, strerror(errno));
    if (&ini_max_line != NULL)
        ini_max_line = INI_LINE_MAX;
    int bad_line = ini_parse_stream(next_line, reading, take_key, reading);
    int error = ferror(reading->file) ? errno : 0;
    fclose(reading->file);
    if (error != 0)
        return problem_set(reading->problem, "cannot read %s: %s", path, strerror(error));
    if (bad_line != 0 && !reading->failed) {
        reading->line = bad_line;
        fail_line(reading, "", "write KEY = VALUE, or start a comment with #");
    }
    return !reading->failed;
}

bool config_read(struct config *config, int argc, char **argv, struct problem *problem)
{
    struct reading reading = {.config = config, .problem = problem};
    *config = (struct config){.log_level = IO_INFO};
    config->server.replica.tuning = replica_default_tuning();
    if (!read_flags(&reading, argc, argv))
        return false;
    if (config->help == TOGGLE_ON || config->version == TOGGLE_ON)
        return true;
    return read_variables(&reading) && (config->file == NULL || read_file(&reading));
}

void config_release(struct config *config)
{
    for (size_t i = 0; i < option_count; i++)
        option_release(&options[i], config);
    explicit_bzero(&config->secret, sizeof config->secret);
}
