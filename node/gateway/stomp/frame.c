#include "node/gateway/stomp/frame.h"

#include "wire/base/text.h"
#include "wire/base/units.h"

/* The command and the headers, while they are read. */
struct head {
    struct slice rest;
    char *text;
    enum stomp_version version;
    struct problem *problem;
};

static struct slice after(struct slice bytes, size_t count)
{
    return (struct slice){bytes.data + count, bytes.size - count};
}

static const uint8_t *find(struct slice bytes, uint8_t byte)
{
    return bytes.size ? memchr(bytes.data, byte, bytes.size) : NULL;
}

static enum stomp_parsed take_line(struct head *head, struct slice *line)
{
    const uint8_t *end = find(head->rest, '\n');
    *line =
        (struct slice){head->rest.data, end ? (size_t)(end - head->rest.data) : head->rest.size};
    if (find(*line, '\0')) {
        problem_set(head->problem,
                    "the frame ends inside its headers: put a blank line after them");
        return STOMP_MALFORMED;
    }
    if (!end)
        return STOMP_INCOMPLETE;
    head->rest = after(head->rest, line->size + 1);
    if (line->size > 0 && end[-1] == '\r')
        line->size--;
    return STOMP_COMPLETE;
}

static char unescaped(uint8_t letter)
{
    switch (letter) {
    case 'n':
        return '\n';
    case 'r':
        return '\r';
    case 'c':
        return ':';
    case '\\':
        return '\\';
    default:
        return '\0';
    }
}

/* NULL for an escape that STOMP does not define. */
static const char *keep_text(struct head *head, struct slice text)
{
    const char *start = head->text;
    char *at = head->text;
    for (size_t i = 0; i < text.size; i++, at++) {
        *at = (char)text.data[i];
        if (*at != '\\' || head->version == STOMP_1_0)
            continue;
        if (++i == text.size || (*at = unescaped(text.data[i])) == '\0')
            return NULL;
    }
    *at = '\0';
    head->text = at + 1;
    return start;
}

static bool add_header(struct head *head, struct slice line, bool trim, struct stomp_frame *frame)
{
    const uint8_t *colon = find(line, ':');
    if (!colon || colon == line.data)
        return problem_set(head->problem, "the header line '%.*s' is not NAME:VALUE",
                           SLICE_ARGS(text_cut(line, 64)));
    if (frame->header_count == STOMP_LIMIT_HEADERS)
        return problem_set(head->problem, "the frame has more than %d headers: send fewer",
                           STOMP_LIMIT_HEADERS);
    struct slice name = {line.data, (size_t)(colon - line.data)};
    struct slice value = after(line, name.size + 1);
    struct stomp_header header;
    header.name = keep_text(head, name);
    header.value = keep_text(head, trim ? text_trim(value) : value);
    if (!header.name || !header.value)
        return problem_set(head->problem,
                           "the header '%.*s' has an unknown escape: write a backslash as \\\\",
                           SLICE_ARGS(text_cut(name, 64)));
    frame->headers[frame->header_count++] = header;
    return true;
}

static enum stomp_parsed parse_head(struct head *head, struct stomp_frame *frame)
{
    struct slice line;
    enum stomp_parsed parsed = take_line(head, &line);
    if (parsed != STOMP_COMPLETE)
        return parsed;
    enum stomp_version version = head->version;
    head->version = STOMP_1_0;
    frame->command = keep_text(head, text_trim(line));
    /* CONNECT comes before a version is agreed, so it has no escapes. Clients of 1.0 pad values. */
    bool opening = strcmp(frame->command, "CONNECT") == 0;
    head->version = opening ? STOMP_1_0 : version;
    while ((parsed = take_line(head, &line)) == STOMP_COMPLETE && line.size > 0)
        if (!add_header(head, line, head->version == STOMP_1_0, frame))
            return STOMP_MALFORMED;
    return parsed;
}

static enum stomp_parsed refuse_body(const struct stomp_parser *parser, struct problem *problem)
{
    char limit[UNITS_TEXT_SIZE];
    problem_set(problem, "the body is larger than the limit of %s: send less",
                units_format_size(parser->body_limit, limit));
    return STOMP_MALFORMED;
}

static enum stomp_parsed parse_counted_body(struct stomp_parser *parser, struct slice bytes,
                                            size_t head_size, const char *length,
                                            struct slice *body, struct problem *problem)
{
    uint64_t size;
    if (!units_parse_count(text_trim(slice_of(length)), &size)) {
        problem_set(problem, "content-length '%.64s' is not a number of bytes", length);
        return STOMP_MALFORMED;
    }
    if (size > parser->body_limit)
        return refuse_body(parser, problem);
    *body = (struct slice){bytes.data + head_size, (size_t)size};
    if (bytes.size <= head_size + size) {
        parser->size_needed = head_size + body->size + 1;
        return STOMP_INCOMPLETE;
    }
    if (body->data[size] == '\0')
        return STOMP_COMPLETE;
    problem_set(problem, "no NUL follows the %zu bytes of content-length: count bytes, not letters",
                body->size);
    return STOMP_MALFORMED;
}

static enum stomp_parsed parse_open_body(struct stomp_parser *parser, struct slice bytes,
                                         size_t head_size, struct slice *body,
                                         struct problem *problem)
{
    *body = after(bytes, head_size);
    const uint8_t *end = find(*body, '\0');
    if (end)
        body->size = (size_t)(end - body->data);
    if (body->size > parser->body_limit)
        return refuse_body(parser, problem);
    if (end)
        return STOMP_COMPLETE;
    parser->searched_for_end = bytes.size;
    parser->size_needed = head_size + parser->body_limit + 1;
    return STOMP_INCOMPLETE;
}

static bool still_incomplete(struct stomp_parser *parser, struct slice bytes)
{
    if (bytes.size >= parser->size_needed)
        return false;
    if (parser->searched_for_end == 0)
        return true;
    if (find(after(bytes, parser->searched_for_end), '\0'))
        return false;
    parser->searched_for_end = bytes.size;
    return true;
}

enum stomp_parsed stomp_parse(struct stomp_parser *parser, struct slice bytes,
                              struct stomp_frame *frame, size_t *used, struct problem *problem)
{
    frame->header_count = 0;
    for (*used = 0; bytes.size > 0 && (bytes.data[0] == '\n' || bytes.data[0] == '\r'); ++*used)
        bytes = after(bytes, 1);
    if (bytes.size == 0 || still_incomplete(parser, bytes))
        return STOMP_INCOMPLETE;
    parser->size_needed = parser->searched_for_end = 0;

    struct head head = {bytes, frame->text, parser->version, problem};
    if (head.rest.size > STOMP_LIMIT_HEAD)
        head.rest.size = STOMP_LIMIT_HEAD;
    enum stomp_parsed parsed = parse_head(&head, frame);
    if (parsed == STOMP_INCOMPLETE && bytes.size >= STOMP_LIMIT_HEAD) {
        problem_set(problem, "the headers are larger than %d KiB: move data into the body",
                    STOMP_LIMIT_HEAD >> 10);
        return STOMP_MALFORMED;
    }
    if (parsed != STOMP_COMPLETE)
        return parsed;

    size_t head_size = (size_t)(head.rest.data - bytes.data);
    const char *length = stomp_header(frame, "content-length");
    parsed = length ? parse_counted_body(parser, bytes, head_size, length, &frame->body, problem)
                    : parse_open_body(parser, bytes, head_size, &frame->body, problem);
    if (parsed == STOMP_COMPLETE)
        *used += head_size + frame->body.size + 1;
    return parsed;
}

const char *stomp_header(const struct stomp_frame *frame, const char *name)
{
    for (size_t i = 0; i < frame->header_count; i++) {
        const struct stomp_header *header = &frame->headers[i];
        if (header->name[0] == name[0] && strcmp(header->name, name) == 0)
            return header->value;
    }
    return NULL;
}

/* A line break is escaped even in 1.0, which has no escapes: it must not start a forged header. */
static void put_escaped(struct stomp_writer *out, const char *text, bool is_name)
{
    const char *special = out->version == STOMP_1_2   ? "\n\r:\\"
                          : out->version == STOMP_1_1 ? "\n:\\"
                          : is_name                   ? "\n\r:"
                                                      : "\n\r";
    for (;; text++) {
        size_t plain = strcspn(text, special);
        put_raw(&out->bytes, text, plain);
        text += plain;
        if (*text == '\0')
            return;
        put_u8(&out->bytes, '\\');
        put_u8(&out->bytes, *text == '\n' ? 'n' : *text == '\r' ? 'r' : *text == ':' ? 'c' : '\\');
    }
}

void stomp_put_value(struct stomp_writer *out, const char *value)
{
    put_escaped(out, value, false);
    put_u8(&out->bytes, '\n');
}

void stomp_put_property(struct stomp_writer *out, const char *name, const char *value)
{
    put_escaped(out, name, true);
    put_u8(&out->bytes, ':');
    stomp_put_value(out, value);
}

void stomp_put_body(struct stomp_writer *out, struct slice body)
{
    stomp_put_number(out, "content-length", (int64_t)body.size);
    put_u8(&out->bytes, '\n');
    put_raw(&out->bytes, body.data, body.size);
    put_u8(&out->bytes, '\0');
}

void stomp_put_end(struct stomp_writer *out)
{
    put_raw(&out->bytes, "\n", 2);
}
