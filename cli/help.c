#include "cli/help.h"

#include "cli/commands.h"
#include "cli/core/options.h"

#include <string.h>

enum { HELP_COLUMN = 35 };

/* Ends a line of which `used` columns are printed. */
static void print_beside(FILE *out, int used, const char *help)
{
    fprintf(out, "%*s%s\n", used + 2 < HELP_COLUMN ? HELP_COLUMN - used : 2, "", help);
}

static void print_flags(FILE *out, const char *title, const struct flag *flags)
{
    fprintf(out, "\n%s:\n", title);
    for (; flags->option; flags++) {
        const struct option_spec *spec = &option_specs[flags->option];
        int used = spec->letter ? fprintf(out, "  -%c, ", spec->letter) : fprintf(out, "      ");
        used += fprintf(out, "--%s %s", spec->name, spec->placeholder ? spec->placeholder : "");
        print_beside(out, used, flags->help);
        if (spec->variable)
            fprintf(out, "%*s(or $%s)\n", HELP_COLUMN, "", spec->variable);
    }
}

static void print_summary(FILE *out, const struct qctl_command *command)
{
    print_beside(out, fprintf(out, "  %s %s", command->name, command->words), command->summary);
}

static void print_indented(FILE *out, const char *lines)
{
    while (*lines) {
        size_t size = strcspn(lines, "\n");
        fprintf(out, "  %.*s\n", (int)size, lines);
        lines += size + (lines[size] == '\n');
    }
}

void help_overview(FILE *out)
{
    fputs("Usage: qctl [OPTIONS] COMMAND [WORDS]\n\n"
          "Sends, receives and administers on a RaftQ cluster.\n",
          out);
    const struct qctl_command *command;
    const char *section, *last_section = NULL;
    for (size_t i = 0; (command = command_at(i, &section)); i++) {
        if (section != last_section)
            fprintf(out, "\n%s:\n", last_section = section);
        print_summary(out, command);
    }
    print_flags(out, "Options of every command, before or after it", common_flags);
    fputs("\nExit codes: 0 done, 1 refused, 2 usage, 3 nothing to receive,\n"
          "4 cluster unreachable and nothing changed, 5 outcome unknown.\n"
          "\nExamples:\n"
          "  qctl send orders hello\n"
          "  qctl recv orders\n"
          "  qctl help recv\n",
          out);
}

void help_noun(FILE *out, const char *noun)
{
    const struct qctl_command *command;
    fprintf(out, "Usage: qctl %s VERB [WORDS] [OPTIONS]\n\n", noun);
    for (size_t i = 0; (command = command_at(i, NULL)); i++)
        if (command_has_noun(command, noun))
            print_summary(out, command);
    fputs("\nExamples:\n", out);
    for (size_t i = 0; (command = command_at(i, NULL)); i++)
        if (command_has_noun(command, noun))
            print_indented(out, command->examples);
}

void help_command(FILE *out, const struct qctl_command *command)
{
    fprintf(out, "Usage: qctl %s [OPTIONS]%s%s\n\n%s.\n", command->name, *command->words ? " " : "",
            command->words, command->summary);
    if (command->details)
        fprintf(out, "%s\n", command->details);
    if (command->flags)
        print_flags(out, "Options", command->flags);
    fputs("\nExamples:\n", out);
    print_indented(out, command->examples);
    fputs("\nFor --servers, --timeout, --json and the other common options: qctl help\n", out);
}
