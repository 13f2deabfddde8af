#include "cli/core/call.h"

#include "cli/core/options.h"
#include "cli/core/passwords.h"
#include "cli/core/say.h"
#include "cli/core/support.h"

#include <stdlib.h>

enum { DEFAULT_TIMEOUT_MS = 10000 };

static const struct given_option *find_given(const struct qctl_call *call, enum option option)
{
    for (size_t i = call->given_count; i-- > 0;)
        if (call->given[i].option == option)
            return &call->given[i];
    return NULL;
}

bool call_has(const struct qctl_call *call, enum option option)
{
    return find_given(call, option) != NULL;
}

const char *call_text(const struct qctl_call *call, enum option option)
{
    const struct given_option *given = find_given(call, option);
    return given ? given->text : NULL;
}

int64_t call_number(const struct qctl_call *call, enum option option, int64_t otherwise)
{
    const struct given_option *given = find_given(call, option);
    return given ? given->number : otherwise;
}

const char *call_switch(const struct qctl_call *call, enum option option)
{
    return call_has(call, option) ? "true" : NULL;
}

bool call_conflict(const struct qctl_call *call, enum option one, enum option other)
{
    if (!call_has(call, one) || !call_has(call, other))
        return false;
    say_usage(call, "--%s and --%s exclude each other", option_specs[one].name,
              option_specs[other].name);
    return true;
}

/* The options that go straight to the library. */
static const struct {
    enum option option;
    qc_status (*set)(qc_options *options, const char *text);
} login_options[] = {
    {OPT_NAME, qc_options_set_name},
    {OPT_SECRET_FILE, qc_options_set_secret_file},
};

static int set_up_tls(const struct qctl_call *call)
{
    const char *ca = call_text(call, OPT_TLS_CA), *certificate = call_text(call, OPT_TLS_CERT);
    const char *key = call_text(call, OPT_TLS_KEY);
    if (key && !certificate)
        return say_failure(EXIT_USAGE, "--tls-key needs its certificate; give --tls-cert FILE too");
    if (((ca || call_has(call, OPT_TLS)) && qc_options_set_tls(call->login, ca) != QC_OK) ||
        (certificate && qc_options_set_tls_certificate(call->login, certificate, key) != QC_OK))
        return say_failure(EXIT_USAGE, "%s", qc_options_error(call->login));
    return EXIT_DONE;
}

int call_open(struct qctl_call *call)
{
    call->json = call_has(call, OPT_JSON);
    call->timeout_ms = call_number(call, OPT_TIMEOUT, DEFAULT_TIMEOUT_MS);
    call->login = need(qc_options_new());
    for (size_t i = 0; i < LENGTH(login_options); i++) {
        enum option option = login_options[i].option;
        const char *text = call_text(call, option);
        if (text && login_options[i].set(call->login, text) != QC_OK)
            return say_failure(EXIT_USAGE, "--%s: %s", option_specs[option].name,
                               qc_options_error(call->login));
    }
    int code = set_up_tls(call);
    if (code == EXIT_DONE)
        code = password_log_in(call);
    if (code == EXIT_DONE)
        call->client = call_new_client(call, NULL);
    return code;
}

qc_client *call_new_client(const struct qctl_call *call, const char *servers)
{
    qc_client *client =
        need(qc_open(servers ? servers : call_text(call, OPT_SERVERS), call->login));
    qc_set_timeout(client, call->timeout_ms);
    return client;
}

void call_end_client(qc_client *client, int code)
{
    if (!client || code == EXIT_UNREACHABLE || code == EXIT_UNKNOWN)
        qc_free(client);
    else
        qc_close(client);
}

void call_release(struct qctl_call *call)
{
    qc_options_free(call->login);
    free(call->given);
}
