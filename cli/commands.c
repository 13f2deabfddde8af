#include "cli/commands.h"

#include "cli/core/say.h"
#include "wire/base/suggest.h"

#include <string.h>

static const struct {
    const char *title;
    const struct qctl_command *lists[8];
} sections[] = {
    {"Messages", {send_commands, recv_commands, settle_commands, work_commands}},
    {"Failures",
     {peek_commands, why_commands, replay_commands, reasons_commands, redrive_commands,
      edit_commands, xa_commands}},
    {"Queues and topics", {queue_commands, subscription_commands}},
    {"Policies", {policy_commands}},
    {"Clients", {client_commands}},
    {"Users", {user_commands}},
    {"The cluster",
     {status_commands, top_commands, cluster_commands, backup_commands, bench_commands}},
};

/* What people type who know other tools. */
static const struct {
    const char *typed, *meant;
} habits[] = {
    {"receive", "recv"},      {"consume", "recv"},      {"get", "recv"},
    {"produce", "send"},      {"put", "send"},          {"enqueue", "send"},
    {"browse", "peek"},       {"nack", "rollback"},     {"retry", "redrive"},
    {"queues", "queue list"}, {"purge", "queue purge"}, {"policies", "policy list"},
    {"users", "user list"},   {"search", "find"},       {"version", "--version"},
};

const struct qctl_command *command_at(size_t index, const char **section)
{
    for (size_t i = 0; i < LENGTH(sections); i++) {
        if (section)
            *section = sections[i].title;
        for (const struct qctl_command *const *list = sections[i].lists; *list; list++)
            for (const struct qctl_command *command = *list; command->name; command++)
                if (index-- == 0)
                    return command;
    }
    return NULL;
}

bool command_has_noun(const struct qctl_command *command, const char *noun)
{
    size_t size = strlen(noun);
    return strncmp(command->name, noun, size) == 0 && command->name[size] == ' ';
}

bool commands_have_noun(const char *noun)
{
    const struct qctl_command *command;
    for (size_t i = 0; (command = command_at(i, NULL)); i++)
        if (command_has_noun(command, noun))
            return true;
    return false;
}

static const char *verb_of(const struct qctl_command *command)
{
    const char *space = strchr(command->name, ' ');
    return space ? space + 1 : NULL;
}

/* How many of `words` are the command's name; 0 if they do not start with it. */
static int naming_words(const struct qctl_command *command, char *const *words)
{
    if (!verb_of(command))
        return strcmp(words[0], command->name) == 0;
    bool named =
        command_has_noun(command, words[0]) && words[1] && strcmp(words[1], verb_of(command)) == 0;
    return named ? 2 : 0;
}

void commands_find(struct qctl_call *call)
{
    const struct qctl_command *command;
    for (size_t i = 0; call->word_count > 0 && (command = command_at(i, NULL)); i++) {
        int used = naming_words(command, call->words);
        if (used > 0) {
            call->command = command;
            call->words += used;
            call->word_count -= used;
            return;
        }
    }
}

static int refuse_verb(const char *noun, const char *verb)
{
    struct suggestion suggestion = {.typed = slice_of(verb)};
    const struct qctl_command *command;
    for (size_t i = 0; (command = command_at(i, NULL)); i++)
        if (command_has_noun(command, noun))
            suggestion_consider(&suggestion, verb_of(command));
    if (suggestion_is_close(&suggestion))
        return say_failure(EXIT_USAGE, "unknown command '%s %s'; did you mean '%s %s'?", noun, verb,
                           noun, suggestion.best);
    return say_failure(EXIT_USAGE, "unknown command '%s %s'; see: qctl help %s", noun, verb, noun);
}

int commands_refuse(const struct qctl_call *call)
{
    const char *word = call->words[0];
    if (call->word_count > 1 && commands_have_noun(word))
        return refuse_verb(word, call->words[1]);
    struct suggestion suggestion = {.typed = slice_of(word)};
    const struct qctl_command *command;
    char meant[32] = "";
    for (size_t i = 0; (command = command_at(i, NULL)); i++) {
        char first[sizeof meant];
        snprintf(first, sizeof first, "%.*s", (int)strcspn(command->name, " "), command->name);
        suggestion_consider(&suggestion, first);
        if (suggestion.best == first)
            suggestion.best = memcpy(meant, first, sizeof meant);
    }
    for (size_t i = 0; i < LENGTH(habits); i++)
        if (strcmp(word, habits[i].typed) == 0)
            suggestion = (struct suggestion){.best = habits[i].meant};
    if (suggestion_is_close(&suggestion))
        return say_usage(call, "unknown command '%s'; did you mean '%s'?", word, suggestion.best);
    return say_usage(call, "unknown command '%s'", word);
}
