/* The files of node/console/, which the assembler builds into the program. */
#include "node/gateway/http/exchange.h"

#define HTML "text/html; charset=utf-8"
#define CSS "text/css; charset=utf-8"
#define SCRIPT "text/javascript; charset=utf-8"

#define EACH_FILE(DO)                                                                              \
    DO(index, html, HTML)                                                                          \
    DO(console, css, CSS)                                                                          \
    DO(icon, svg, "image/svg+xml")                                                                 \
    DO(openapi, json, JSON_TYPE)                                                                   \
    DO(api, js, SCRIPT)                                                                            \
    DO(app, js, SCRIPT)                                                                            \
    DO(body, js, SCRIPT)                                                                           \
    DO(chart, js, SCRIPT)                                                                          \
    DO(clients, js, SCRIPT)                                                                        \
    DO(dead, js, SCRIPT)                                                                           \
    DO(dialog, js, SCRIPT)                                                                         \
    DO(dom, js, SCRIPT)                                                                            \
    DO(format, js, SCRIPT)                                                                         \
    DO(listing, js, SCRIPT)                                                                        \
    DO(message, js, SCRIPT)                                                                        \
    DO(messages, js, SCRIPT)                                                                       \
    DO(overview, js, SCRIPT)                                                                       \
    DO(queue, js, SCRIPT)                                                                          \
    DO(repair, js, SCRIPT)                                                                         \
    DO(settings, js, SCRIPT)                                                                       \
    DO(users, js, SCRIPT)

#define EMBED(stem, extension, type)                                                               \
    __asm__(".pushsection .rodata\nconsole_" #stem ":\n"                                           \
            ".incbin \"node/console/" #stem "." #extension "\"\n.byte 0\n.popsection");            \
    extern const char console_##stem[] __attribute__((visibility("hidden")));

#define DESCRIBE(stem, extension, type) {#stem "." #extension, type, console_##stem},

EACH_FILE(EMBED)

static const struct {
    const char *name, *type, *text;
} files[] = {EACH_FILE(DESCRIBE)};

void serve_console(struct exchange *exchange)
{
    const char *name = exchange->route->detail;
    if (!name)
        name = parameter(exchange, "file");
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (strcmp(name, files[i].name) == 0) {
            respond_text(exchange, MHD_HTTP_OK, files[i].type, slice_of(files[i].text));
            return;
        }
    }
    respond_error(exchange, MHD_HTTP_NOT_FOUND, "not-found", "the console has no such file");
}
