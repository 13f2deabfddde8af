#include "wire/base/text_reader.h"

#include "wire/base/text.h"
#include "wire/base/units.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define HOLDS_NUL "it holds NUL bytes, which text does not; save the file as UTF-8"

enum { READ_SIZE = 256 << 10, UTF8_GROWTH_MAX = 4 };

static void fail(struct text_reader *reader, const char *cause)
{
    problem_set(&reader->problem, "cannot read %s: %s", reader->name, cause);
    reader->failed = true;
}

/* The client library reads with this too, and must survive a lack of memory. */
static bool reserve(struct text_reader *reader, struct buffer *buffer, size_t more)
{
    buffer->recoverable = true;
    if (!buffer_reserve(buffer, more + 1))
        fail(reader, strerror(ENOMEM));
    return !reader->failed;
}

bool text_reader_open(struct text_reader *reader)
{
    reader->fd = open(reader->name, O_RDONLY | O_CLOEXEC);
    if (reader->fd < 0)
        fail(reader, strerror(errno));
    return !reader->failed;
}

static void start_converter(struct text_reader *reader, const char *encoding)
{
    struct problem cause;
    reader->converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)reader->converter != -1)
        return;
    reader->converter = NULL;
    problem_set(&cause, "the encoding %.40s is unknown; save the file as UTF-8", encoding);
    fail(reader, cause.text);
}

/* Moves `undecoded` to `text`, except for a character whose end has yet to arrive. */
static void decode(struct text_reader *reader, const char *encoding)
{
    size_t left = reader->undecoded.size, room = reader->converter ? UTF8_GROWTH_MAX * left : left;
    if (!reserve(reader, &reader->text, room))
        return;
    char *in = (char *)reader->undecoded.data, *out = (char *)reader->text.data + reader->text.size;
    if (!reader->converter) {
        out = mempcpy(out, in, left);
        left = 0;
    } else if (iconv(reader->converter, &in, &left, &out, &room) == (size_t)-1 &&
               (errno != EINVAL || reader->ended)) {
        struct problem cause;
        problem_set(&cause, "its %.40s is broken or cut off; save the file as UTF-8", encoding);
        fail(reader, cause.text);
    }
    reader->text.size = (size_t)((uint8_t *)out - reader->text.data);
    buffer_consume(&reader->undecoded, reader->undecoded.size - left);
}

/* A pipe may deliver a mark in pieces, but no mark holds a line feed. */
static void read_mark(struct text_reader *reader)
{
    struct slice head = buffer_slice(&reader->undecoded);
    if (head.size < 3 && !reader->ended && !memchr(head.data, '\n', head.size))
        return;
    size_t utf8_mark = head.size - text_without_bom(head).size;
    bool utf16 = head.size >= 2 &&
                 (memcmp(head.data, "\xff\xfe", 2) == 0 || memcmp(head.data, "\xfe\xff", 2) == 0);
    reader->started = true;
    reader->has_mark = utf8_mark > 0 || utf16;
    buffer_consume(&reader->undecoded, utf8_mark);
    if (utf16)
        start_converter(reader, "UTF-16");
}

void text_reader_fill(struct text_reader *reader)
{
    struct buffer *undecoded = &reader->undecoded;
    buffer_consume(&reader->text, reader->start);
    reader->scanned -= reader->start;
    reader->start = 0;
    if (!reserve(reader, undecoded, READ_SIZE))
        return;
    ssize_t size = read(reader->fd, undecoded->data + undecoded->size, READ_SIZE);
    if (size < 0) {
        if (errno != EINTR && errno != EAGAIN)
            fail(reader, strerror(errno));
        return;
    }
    undecoded->size += (size_t)size;
    reader->ended = size == 0;
    if (!reader->binary && !reader->started)
        read_mark(reader);
    if (reader->binary || reader->started)
        decode(reader, "UTF-16");
}

char *text_reader_line(struct text_reader *reader, size_t *size)
{
    if (reader->failed || reader->start == reader->text.size)
        return NULL;
    char *text = (char *)reader->text.data, *line = text + reader->start, limit[UNITS_TEXT_SIZE];
    char *ending = memchr(text + reader->scanned, '\n', reader->text.size - reader->scanned);
    reader->scanned = ending ? (size_t)(ending + 1 - text) : reader->text.size;
    *size = reader->scanned - reader->start - (ending != NULL);
    if (*size > 0 && line[*size - 1] == '\r')
        --*size;
    if (*size > reader->limit) {
        problem_set(&reader->problem, "line %zu of %s is longer than the limit of %s",
                    reader->line_number + 1, reader->name, units_format_size(reader->limit, limit));
        reader->failed = true;
    }
    /* The mark of UTF-32 starts like that of UTF-16. */
    if (reader->converter && memchr(line, '\0', *size))
        fail(reader, HOLDS_NUL);
    if (reader->failed || (!ending && !reader->ended))
        return NULL;
    line[*size] = '\0';
    reader->start = reader->scanned;
    reader->line_number++;
    return line;
}

char *text_reader_all(struct text_reader *reader)
{
    char limit[UNITS_TEXT_SIZE];
    while (!reader->ended && !reader->failed) {
        text_reader_fill(reader);
        if (reader->text.size > reader->limit) {
            problem_set(&reader->problem, "%s is larger than the limit of %s", reader->name,
                        units_format_size(reader->limit, limit));
            reader->failed = true;
        }
    }
    if (!reader->failed && !reader->binary && memchr(reader->text.data, '\0', reader->text.size))
        fail(reader, HOLDS_NUL);
    if (reader->failed)
        return NULL;
    reader->text.data[reader->text.size] = '\0';
    return (char *)reader->text.data;
}

char *text_reader_recode(struct text_reader *reader, const char *encoding)
{
    buffer_release(&reader->undecoded);
    reader->undecoded = reader->text;
    reader->text = (struct buffer){0};
    start_converter(reader, encoding);
    decode(reader, encoding);
    return text_reader_all(reader);
}

static void erase(struct buffer *buffer)
{
    if (buffer->data)
        explicit_bzero(buffer->data, lesser(buffer->capacity, READ_SIZE));
    buffer_release(buffer);
}

void text_reader_release(struct text_reader *reader)
{
    if (reader->fd > STDIN_FILENO)
        close(reader->fd);
    if (reader->converter)
        iconv_close(reader->converter);
    erase(&reader->undecoded);
    erase(&reader->text);
}
