#include "cli/core/source.h"

#include "cli/core/say.h"
#include "cli/core/support.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { READ_SIZE = 256 << 10, FILE_LIMIT = 16 << 20 };

static const struct {
    const char *bytes, *encoding;
} marks[] = {{"\xef\xbb\xbf", NULL}, {"\xff\xfe", "UTF-16LE"}, {"\xfe\xff", "UTF-16BE"}};

static void fail(struct source *source, const char *why)
{
    say_note("cannot read %s: %s", source->name, why);
    source->failed = true;
}

/* Leaves room for one read, even as UTF-16 made UTF-8, and a NUL. */
static void make_room(struct source *source)
{
    if (source->start > 0) {
        memmove(source->data, source->data + source->start, source->end - source->start);
        source->end -= source->start;
        source->scanned -= source->start;
        source->start = 0;
    }
    size_t wanted = source->end + 2 * READ_SIZE;
    if (wanted > source->capacity) {
        source->capacity = wanted + wanted / 2;
        source->data = need(realloc(source->data, source->capacity));
    }
}

/* Turns the UTF-16 from `from` to the end into UTF-8. */
static void convert(struct source *source, size_t from)
{
    size_t left = source->split_size + source->end - from;
    char *raw = need(malloc(left + 1)), *in = raw, *out = source->data + from;
    memcpy(mempcpy(raw, source->split, source->split_size), out, source->end - from);
    size_t room = source->capacity - from - 1;
    bool stopped = iconv(source->converter, &in, &left, &out, &room) == (size_t)-1;
    source->end = (size_t)(out - source->data);
    if (stopped && (errno != EINVAL || source->ended || left > sizeof source->split))
        fail(source, "its UTF-16 is broken or cut off; save it as UTF-8");
    else
        memcpy(source->split, in, source->split_size = left);
    free(raw);
}

static void check_mark(struct source *source)
{
    for (size_t i = 0; i < LENGTH(marks); i++) {
        size_t size = strlen(marks[i].bytes);
        if (memcmp(source->data, marks[i].bytes, size < source->end ? size : source->end) != 0)
            continue;
        if (source->end < size) {
            source->mark_checked = source->ended;
            return;
        }
        memmove(source->data, source->data + size, source->end -= size);
        source->scanned = 0;
        source->marked = true;
        source->converts = marks[i].encoding != NULL;
        if (source->converts) {
            source->converter = iconv_open("UTF-8", marks[i].encoding);
            convert(source, 0);
        }
        break;
    }
    source->mark_checked = true;
}

void source_fill(struct source *source)
{
    make_room(source);
    size_t from = source->end;
    ssize_t size = read(source->fd, source->data + from, READ_SIZE);
    if (size < 0) {
        if (errno != EINTR && errno != EAGAIN)
            fail(source, strerror(errno));
        return;
    }
    source->end += (size_t)size;
    source->ended = size == 0;
    if (source->converts)
        convert(source, from);
    else if (source->is_text && !source->mark_checked)
        check_mark(source);
}

char *source_line(struct source *source, size_t *size)
{
    if (source->failed || source->start == source->end)
        return NULL;
    char *line = source->data + source->start;
    char *ending = memchr(source->data + source->scanned, '\n', source->end - source->scanned);
    source->scanned = ending ? (size_t)(ending + 1 - source->data) : source->end;
    *size = source->scanned - source->start - (ending != NULL);
    if (*size > 0 && line[*size - 1] == '\r')
        --*size;
    if (*size > source->limit) {
        say_note("line %zu of %s is longer than the limit of %zu MiB", source->line_number + 1,
                 source->name, source->limit >> 20);
        source->failed = true;
    }
    if (source->failed || (!ending && !source->ended))
        return NULL;
    line[*size] = '\0';
    source->start = source->scanned;
    source->line_number++;
    return line;
}

bool source_read_all(struct source *source)
{
    while (!source->ended && !source->failed) {
        source_fill(source);
        if (source->end > source->limit) {
            say_note("%s is larger than the limit of %zu MiB", source->name, source->limit >> 20);
            source->failed = true;
        }
    }
    if (!source->failed)
        source->data[source->end] = '\0';
    return !source->failed;
}

bool source_load(struct source *source, const char *path)
{
    bool is_stdin = strcmp(path, "-") == 0;
    *source = (struct source){.fd = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC),
                              .name = is_stdin ? "stdin" : path,
                              .is_text = true,
                              .limit = FILE_LIMIT};
    if (source->fd < 0) {
        fail(source, strerror(errno));
        return false;
    }
    if (source_read_all(source) && memchr(source->data, '\0', source->end))
        fail(source, "it is not text; save it as UTF-8");
    if (!is_stdin)
        close(source->fd);
    return !source->failed;
}

void source_release(struct source *source)
{
    if (source->converts)
        iconv_close(source->converter);
    free(source->data);
}
