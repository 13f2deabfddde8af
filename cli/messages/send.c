/* send and publish: read messages from the arguments or stdin, and hand them to the sender. */
#include "cli/commands.h"
#include "cli/core/events.h"
#include "cli/core/say.h"
#include "cli/core/support.h"
#include "cli/messages/compose.h"
#include "cli/messages/sender.h"
#include "wire/base/text_reader.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* JSON may spell each byte of a body with six. */
enum { JSON_LINE_LIMIT = 6 * BODY_LIMIT + (1 << 20) };

static bool put_json(const struct qctl_call *call, struct sender *sender, const char *line,
                     size_t size, size_t number)
{
    if (strspn(line, " \t\r") == size)
        return true;
    qc_message *message = need(qc_message_new("", 0));
    char *fault = compose_json(message, line, size);
    bool good = !fault;
    if (good) {
        compose_options(call, message);
        sender_put(sender, message, number);
    } else {
        say_note("line %zu: %s", number, fault);
    }
    free(fault);
    qc_message_free(message);
    return good;
}

static int send_stream(const struct qctl_call *call, struct sender *sender, qc_message *message)
{
    bool is_json = call_has(call, OPT_JSONL), good = true;
    struct text_reader input = {.name = "stdin", .limit = is_json ? JSON_LINE_LIMIT : BODY_LIMIT};
    events_catch_stop(call->client);
    while (good && !input.failed && !sender_failed(sender) && !events_stop_signal()) {
        size_t size;
        const char *line = text_reader_line(&input, &size);
        if (line && is_json) {
            good = put_json(call, sender, line, size, input.line_number);
        } else if (line) {
            qc_message_set_body(message, line, size);
            sender_put(sender, message, input.line_number);
        } else if (input.ended || input.failed) {
            break;
        } else if (sender_wait(sender, input.fd)) {
            text_reader_fill(&input);
        }
    }
    if (input.failed)
        say_note("%s", input.problem.text);
    good = good && !input.failed;
    bool whole = good && input.ended && input.start == input.text.size && !events_stop_signal();
    text_reader_release(&input);
    int code = sender_finish(sender, whole);
    if (code == EXIT_DONE && !good)
        return EXIT_REFUSED;
    return whole ? code : events_exit_code(code);
}

static int send_one(const struct qctl_call *call, struct sender *sender, qc_message *message)
{
    const char *body = call->words[1];
    struct text_reader input = {.name = "the body on stdin", .limit = BODY_LIMIT, .binary = true};
    if (!body && isatty(STDIN_FILENO))
        say_note("type the body, then Ctrl-D");
    bool whole = body || text_reader_all(&input);
    if (whole) {
        qc_message_set_body(message, body ? body : (const char *)input.text.data,
                            body ? strlen(body) : input.text.size);
        sender_put(sender, message, 0);
    } else {
        say_note("%s", input.problem.text);
    }
    text_reader_release(&input);
    int code = sender_finish(sender, whole);
    return whole ? code : EXIT_REFUSED;
}

static int send_to(const struct qctl_call *call, bool to_topic)
{
    bool streams = call_has(call, OPT_LINES) || call_has(call, OPT_JSONL);
    if (call_conflict(call, OPT_LINES, OPT_JSONL))
        return EXIT_USAGE;
    if (streams && call->word_count > 1)
        return say_usage(call, "--lines and --jsonl read stdin; leave out BODY, or use < FILE");
    qc_message *message = need(qc_message_new("", 0));
    int code = compose_options(call, message);
    if (code == EXIT_DONE)
        code = (streams ? send_stream : send_one)(call, sender_new(call, to_topic), message);
    qc_message_free(message);
    return code;
}

static int run_send(struct qctl_call *call)
{
    return send_to(call, false);
}

static int run_publish(struct qctl_call *call)
{
    return send_to(call, true);
}

static const struct flag send_flags[] = {
    {OPT_LINES, "Each line of stdin is a body"},
    {OPT_JSONL, "Each line of stdin is a message, as --json prints it"},
    {OPT_ATOMIC, "Send all of them in one transaction, or none"},
    {OPT_PROPERTY, "A string property; KEY:=JSON for a number or boolean"},
    {OPT_DEDUPE_ID, "A second message with this id is not stored"},
    {OPT_RESENT_FROM, "It resends this dead letter, so its dedupe id does not stop it"},
    {OPT_CORRELATION_ID, "Ties it to a request or another message"},
    {OPT_REPLY_TO, "Where its answer should go"},
    {OPT_TYPE, "Its kind, which selectors see as JMSType"},
    {OPT_CONTENT_TYPE, "The media type of the body"},
    {OPT_PRIORITY, "From 0 to 9, where 9 goes first; the default is 4"},
    {OPT_GROUP, "A group is delivered in order, one at a time"},
    {OPT_TTL, "It expires after waiting this long"},
    {OPT_DELAY, "It is not delivered sooner"},
    {OPT_NON_PERSISTENT, "Stored all the same; a policy may discard it when it dies"},
    {0},
};

static const char send_details[] =
    "Without BODY it reads stdin. Each id is printed once a majority has the message on disk.";

const struct qctl_command send_commands[] = {
    {"send", "QUEUE [BODY]", 1, 2, run_send, "Put messages in a queue", send_details, send_flags,
     "qctl send orders hello\n"
     "qctl send orders -p region=eu -p amount:=42 --dedupe-id order-17 < order.json\n"
     "seq 1000 | qctl send orders --lines"},
    {"publish", "TOPIC [BODY]", 1, 2, run_publish, "Put a copy in each queue subscribed to a topic",
     send_details, send_flags, "qctl publish events.orders --type OrderPlaced '{\"id\":17}'"},
    {0},
};
