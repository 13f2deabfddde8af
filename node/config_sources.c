/* Where settings come from: flags, then variables, then the INI file. */
#include "node/options.h"
#include "wire/base/ini.h"
#include "wire/base/text_reader.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { CONFIG_FILE_LIMIT = 1 << 20 };

struct config_reading {
    struct config *config;
    struct problem *problem;
    uint64_t given, given_in_file; /* A bit for each option. */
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

static bool give(struct config_reading *reading, const struct config_option *option,
                 const char *value, const char *prefix, const char *source)
{
    struct problem cause;
    reading->given |= bit_of(option);
    return option_set(option, reading->config, value, &cause) ||
           problem_set(reading->problem, "%s%s: %s", prefix, source, cause.text);
}

static bool read_flags(struct config_reading *reading, int argc, char **argv)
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
static bool read_variables(struct config_reading *reading)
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

static bool fail_line(const struct config_reading *reading, const struct ini *ini,
                      const char *subject, const char *cause)
{
    return problem_set(reading->problem, "%s, line %zu: %.200s%s%s", reading->config->file,
                       ini->line, subject, subject[0] ? ": " : "", cause);
}

static bool take_key(struct config_reading *reading, const struct ini *ini)
{
    const struct config_option *option = option_find(slice_of(ini->key));
    struct problem cause;
    if (ini->section != NULL && strcasecmp(ini->section, "qnode") != 0)
        return fail_line(reading, ini, ini->section, "no such section; use [qnode], or none");
    if (option == NULL || is_flag_only(option))
        return fail_line(reading, ini, ini->key,
                         "no such key; the keys are the flags of qnode --help");
    if (option->offset == offsetof(struct config, file))
        return fail_line(reading, ini, ini->key,
                         "one file cannot name another; move its settings here");
    if (reading->given_in_file & bit_of(option))
        return fail_line(reading, ini, ini->key, "set twice; remove one");
    reading->given_in_file |= bit_of(option);
    return reading->given & bit_of(option) ||
           option_set(option, reading->config, ini->value, &cause) ||
           fail_line(reading, ini, ini->key, cause.text);
}

static bool read_file(struct config_reading *reading)
{
    struct text_reader file = {.name = reading->config->file, .limit = CONFIG_FILE_LIMIT};
    struct ini ini = {.rest = text_reader_open(&file) ? text_reader_all(&file) : NULL};
    bool good = ini.rest != NULL || problem_set(reading->problem, "%s", file.problem.text);
    while (good && ini_next(&ini))
        good = take_key(reading, &ini);
    if (ini.fault != NULL)
        good = fail_line(reading, &ini, "", ini.fault);
    text_reader_release(&file);
    return good;
}

bool config_read(struct config *config, int argc, char **argv, struct problem *problem)
{
    struct config_reading reading = {.config = config, .problem = problem};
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
    explicit_bzero(&config->second_secret, sizeof config->second_secret);
}
