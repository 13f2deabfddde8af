#include "tests/sim/world/internal.h"

#include <stdio.h>
#include <stdlib.h>

struct name_change {
    char from[FILE_NAME_MAX], to[FILE_NAME_MAX];
    struct content *content;
    bool from_synced, to_synced, lasts;
};

static struct directory_entry *table_find(const struct name_table *table, const char *text)
{
    for (size_t i = 0; i < table->count; i++)
        if (strcmp(table->names[i].text, text) == 0)
            return &table->names[i];
    return NULL;
}

static void table_remove(struct name_table *table, const char *text)
{
    struct directory_entry *name = table_find(table, text);
    if (name == NULL)
        return;
    content_release(name->content);
    *name = table->names[--table->count];
}

static void table_add(struct name_table *table, const char *text, struct content *content)
{
    table->names = must_realloc(table->names, (table->count + 1) * sizeof *table->names);
    struct directory_entry *name = &table->names[table->count++];
    snprintf(name->text, sizeof name->text, "%s", text);
    name->content = content_retain(content);
}

static void table_apply(struct name_table *table, const struct name_change *change)
{
    table_remove(table, change->from);
    table_remove(table, change->to);
    if (change->to[0] != '\0')
        table_add(table, change->to, change->content);
}

static void table_clear(struct name_table *table)
{
    for (size_t i = 0; i < table->count; i++)
        content_release(table->names[i].content);
    free(table->names);
    *table = (struct name_table){0};
}

static bool is_in(const char *name, const char *folder)
{
    const char *slash = strchr(name, '/');
    if (slash == NULL)
        return strcmp(folder, ".") == 0;
    size_t size = (size_t)(slash - name);
    return strncmp(name, folder, size) == 0 && folder[size] == '\0';
}

struct content *names_find(const struct names *names, const char *name)
{
    const struct directory_entry *found = table_find(&names->seen, name);
    return found ? found->content : NULL;
}

bool names_have_folder(const struct names *names, const char *name)
{
    for (size_t i = 0; i < names->seen.count; i++)
        if (names->seen.names[i].content->is_folder && is_in(name, names->seen.names[i].text))
            return true;
    return is_in(name, ".");
}

void names_change(struct names *names, const char *from, const char *to, struct content *content)
{
    require(strlen(to) < FILE_NAME_MAX, "a file's name is short");
    names->changes =
        must_realloc(names->changes, (names->change_count + 1) * sizeof *names->changes);
    struct name_change *change = &names->changes[names->change_count++];
    *change = (struct name_change){
        .content = content_retain(content),
        .from_synced = from[0] == '\0',
        .to_synced = to[0] == '\0',
    };
    snprintf(change->from, sizeof change->from, "%s", from);
    snprintf(change->to, sizeof change->to, "%s", to);
    table_apply(&names->seen, change);
}

static bool touches(const struct name_change *change, const char *name)
{
    return name[0] != '\0' && (strcmp(change->from, name) == 0 || strcmp(change->to, name) == 0 ||
                               is_in(change->from, name) || is_in(change->to, name));
}

/* Makes durable the changes marked as lasting, and those that they depend on. */
static void commit(struct names *names)
{
    struct name_change *changes = names->changes;
    for (size_t later = names->change_count; later-- > 0;)
        for (size_t i = 0; i < later && changes[later].lasts; i++)
            changes[i].lasts = changes[i].lasts || touches(&changes[later], changes[i].from) ||
                               touches(&changes[later], changes[i].to);
    size_t left = 0;
    for (size_t i = 0; i < names->change_count; i++) {
        if (changes[i].lasts) {
            table_apply(&names->durable, &changes[i]);
            content_release(changes[i].content);
        } else {
            changes[left++] = changes[i];
        }
    }
    names->change_count = left;
}

void names_sync(struct names *names, const char *folder)
{
    for (size_t i = 0; i < names->change_count; i++) {
        struct name_change *change = &names->changes[i];
        change->from_synced |= is_in(change->from, folder);
        change->to_synced |= is_in(change->to, folder);
        change->lasts = change->from_synced && change->to_synced;
    }
    commit(names);
}

static void forget_changes(struct names *names)
{
    for (size_t i = 0; i < names->change_count; i++)
        content_release(names->changes[i].content);
    free(names->changes);
    names->changes = NULL;
    names->change_count = 0;
    table_clear(&names->seen);
}

void names_lose(struct names *names, struct world *world, enum power_loss loss)
{
    for (size_t i = 0; i < names->change_count; i++)
        names->changes[i].lasts = loss == LOSE_SOME ? world_chance(world, 40) : loss == LOSE_NONE;
    commit(names);
    if (names->change_count > 0)
        world_count(world, "fault: unsynced names dropped or reordered");
    forget_changes(names);
    for (size_t i = 0; i < names->durable.count; i++)
        table_add(&names->seen, names->durable.names[i].text, names->durable.names[i].content);
}

void names_clear(struct names *names)
{
    forget_changes(names);
    table_clear(&names->durable);
}
