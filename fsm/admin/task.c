#include "fsm/admin/task.h"

#include "wire/base/text.h"
#include "wire/base/units.h"
#include "wire/name.h"

#include <stdarg.h>
#include <stdio.h>

void task_release(struct task *task)
{
    buffer_release(&task->rows);
    buffer_release(&task->next_cursor);
    buffer_release(&task->row);
    buffer_release(&task->plan);
    buffer_release(&task->messages);
    buffer_release(&task->made);
}

bool task_refuse(struct task *task, enum refusal refusal, const char *format, ...)
{
    char text[sizeof task->problem.text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    task->refusal = refusal;
    return problem_set(&task->problem, "%s", text);
}

bool task_passed(struct task *task, enum refusal refusal)
{
    task->refusal = refusal;
    return refusal == REFUSAL_NONE;
}

bool task_valid(struct task *task, bool valid)
{
    return task_passed(task, valid ? REFUSAL_NONE : REFUSAL_INVALID);
}

bool task_may(struct task *task, enum right right, struct slice pattern)
{
    return task_passed(task, rights_check(task->fsm, task->caller, right, pattern, &task->problem));
}

bool task_may_queue(struct task *task, enum right right, struct slice name)
{
    return task_passed(task,
                       rights_check_queue(task->fsm, task->caller, right, name, &task->problem));
}

bool task_can_access(const struct task *task, enum right right, struct slice name)
{
    return rights_check_queue(task->fsm, task->caller, right, name, NULL) == REFUSAL_NONE;
}

bool task_has(const struct task *task, const char *name)
{
    struct field field;
    return field_find(task->arguments, slice_of(name), &field);
}

struct slice task_text(const struct task *task, const char *name)
{
    return field_string(task->arguments, name);
}

bool task_flag(const struct task *task, const char *name)
{
    return text_is_any_case(task_text(task, name), "true");
}

uint64_t task_count(const struct task *task, const char *name, uint64_t otherwise)
{
    uint64_t count;
    return units_parse_count(task_text(task, name), &count) ? count : otherwise;
}

const struct queue *task_queue(struct task *task)
{
    struct slice name = task_text(task, "queue");
    const struct queue *queue = queue_find(task->fsm, name);
    if (queue == NULL)
        task_refuse(task, REFUSAL_NOT_FOUND,
                    "there is no queue '%.*s'; qctl queue list shows those that exist",
                    SLICE_ARGS(name));
    return queue;
}

struct queue *change_queue(struct task *task, const struct change *change)
{
    return task_queue(task) ? queue_find(change->fsm, task_text(task, "queue")) : NULL;
}

bool task_selector(struct task *task, struct selector **selector)
{
    struct slice text = task_text(task, "selector");
    *selector = NULL;
    if (text_trim(text).size == 0)
        return true;
    *selector =
        selector_parse(text, task_flag(task, "text_numbers"), task->fsm->version, &task->problem);
    return task_valid(task, *selector != NULL);
}

void task_end_row(struct task *task)
{
    put_bytes(&task->rows, buffer_slice(&task->row));
    task->row.size = 0;
}

void task_put_count(struct task *task, const char *name, uint64_t count)
{
    field_put_integer(&task->row, name, (int64_t)count);
}

/* As text, a cursor is its numbers in hexadecimal, each followed by a dot, and then its text. */
bool task_resume(struct task *task)
{
    struct slice rest = task_text(task, "cursor");
    task->resumed = rest.size > 0;
    for (size_t i = 0; task->resumed && i < CURSOR_NUMBERS; i++)
        if (!id_parse(name_take_segment(&rest), &task->cursor.numbers[i]))
            return task_refuse(task, REFUSAL_INVALID,
                               "that is no cursor; give the one of the last step, or none");
    task->cursor.text = rest;
    return true;
}

void task_continue(struct task *task, const struct cursor *cursor)
{
    for (size_t i = 0; i < CURSOR_NUMBERS; i++) {
        char digits[ID_TEXT_SIZE];
        put_raw(&task->next_cursor, digits, id_format(cursor->numbers[i], digits));
        put_u8(&task->next_cursor, '.');
    }
    put_raw(&task->next_cursor, cursor->text.data, cursor->text.size);
}

void task_put_report(const struct task *task, struct buffer *out)
{
    put_bytes(out, buffer_slice(&task->next_cursor));
    put_raw(out, task->rows.data, task->rows.size);
}
