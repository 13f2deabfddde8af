#include "fsm/selector/index.h"

#include "fsm/selector/keys.h"
#include "wire/base/alloc.h"

#include <stdlib.h>

struct index_entry {
    struct btree_key position; /* A key's hash, and the item's id. */
    void *item;
};

struct index_shape {
    struct slice shape;
    size_t keys;
};

static const struct btree_shape entry_shape = {.item_size = sizeof(struct index_entry),
                                               .wide = true};

static void put_entry(struct selector_index *index, uint64_t hash, uint64_t id, void *item)
{
    struct index_entry *entry =
        btree_put(&index->entries, &entry_shape, (struct btree_key){hash, id});
    entry->item = item;
}

void selector_index_add(struct selector_index *index, uint64_t id, const struct selector *selector,
                        void *item)
{
    struct selector_keys keys;
    selector_keys_find(&keys, selector);
    index->count++;
    if (keys.count == 0)
        put_entry(index, 0, id, item);
    for (size_t i = 0; i < keys.count; i++) {
        const struct selector_key *key = &keys.items[i];
        struct index_shape *shape = sorted_array_find(&index->shapes, key->shape);
        if (shape == NULL) {
            shape = must_alloc(sizeof *shape);
            shape->shape = name_copy(key->shape);
            sorted_array_insert(&index->shapes, sorted_array_seek(&index->shapes, key->shape),
                                shape);
        }
        shape->keys++;
        put_entry(index, key->hash, id, item);
    }
    selector_keys_release(&keys);
}

void selector_index_remove(struct selector_index *index, uint64_t id,
                           const struct selector *selector)
{
    struct selector_keys keys;
    selector_keys_find(&keys, selector);
    index->count--;
    if (keys.count == 0)
        btree_take(&index->entries, (struct btree_key){0, id}, NULL);
    for (size_t i = 0; i < keys.count; i++) {
        size_t position = sorted_array_seek(&index->shapes, keys.items[i].shape);
        struct index_shape *shape = index->shapes.items[position];
        btree_take(&index->entries, (struct btree_key){keys.items[i].hash, id}, NULL);
        if (--shape->keys > 0)
            continue;
        sorted_array_remove(&index->shapes, position);
        name_free(shape->shape);
        free(shape);
    }
    selector_keys_release(&keys);
    if (index->shapes.count == 0) {
        free((void *)index->shapes.items);
        index->shapes = (struct sorted_array){0};
    }
}

static void visit_range(const struct selector_index *index, uint64_t first, uint64_t last,
                        selector_visitor *visit, void *context)
{
    struct btree_key from = {first, 0};
    size_t count;
    for (const struct index_entry *run; (run = btree_run(&index->entries, from, &count)) != NULL;) {
        for (size_t i = 0; i < count; i++) {
            if (run[i].position.high > last)
                return;
            visit(context, run[i].item);
        }
        from = run[count - 1].position;
        from.low++;
    }
}

void selector_index_visit_key(const struct selector_index *index, uint64_t key,
                              selector_visitor *visit, void *context)
{
    visit_range(index, key, key, visit, context);
}

size_t selector_index_visit(const struct selector_index *index, const struct message *message,
                            const struct envelope *envelope, enum cluster_version version,
                            selector_visitor *visit, void *context)
{
    visit_range(index, 0, message == NULL ? UINT64_MAX : 0, visit, context);
    if (message == NULL)
        return 0;
    for (size_t i = 0; i < index->shapes.count; i++) {
        const struct index_shape *shape = index->shapes.items[i];
        uint64_t key = selector_key_of_message(shape->shape, message, envelope, version);
        if (key != 0)
            selector_index_visit_key(index, key, visit, context);
    }
    return index->shapes.count * 2 * (1 + message->properties.size / 256);
}
