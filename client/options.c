#include "client/core.h"
#include "client/secret.h"
#include "wire/base/text.h"

#include <openssl/ssl.h>
#include <stdlib.h>

qc_options *qc_options_new(void)
{
    return calloc(1, sizeof(qc_options));
}

static void forget_user(qc_options *options)
{
    if (options->password)
        explicit_bzero(options->password, strlen(options->password));
    free(options->user);
    free(options->password);
    options->user = options->password = NULL;
}

void qc_options_free(qc_options *options)
{
    if (options == NULL)
        return;
    forget_user(options);
    explicit_bzero(&options->keys, sizeof options->keys);
    free(options->ca_path);
    free(options->certificate_path);
    free(options->key_path);
    SSL_CTX_free(options->tls_context);
    free(options);
}

const char *qc_options_error(const qc_options *options)
{
    return options ? options->problem.text : "out of memory";
}

qc_status qc_options_set_name(qc_options *options, const char *name)
{
    if (options == NULL)
        return QC_NO_MEMORY;
    struct slice text = slice_of(name);
    if (text.size == 0 || text.size > LIMIT_CLIENT_NAME || !text_is_printable(text)) {
        problem_set(&options->problem, "a client's name must be 1 to %d bytes of printable UTF-8",
                    LIMIT_CLIENT_NAME);
        return QC_INVALID;
    }
    memcpy(options->name, name, text.size + 1);
    return QC_OK;
}

qc_status qc_options_set_user(qc_options *options, const char *user, const char *password)
{
    if (options == NULL)
        return QC_NO_MEMORY;
    if (user == NULL || user[0] == '\0' || strlen(user) > LIMIT_NAME || password == NULL ||
        strlen(password) > LIMIT_PASSWORD) {
        problem_set(&options->problem,
                    "give a user's name of 1 to %d bytes, and a password of at most %d", LIMIT_NAME,
                    LIMIT_PASSWORD);
        return QC_INVALID;
    }
    char *user_copy = strdup(user), *password_copy = user_copy ? strdup(password) : NULL;
    if (password_copy == NULL) {
        free(user_copy);
        problem_set(&options->problem, "out of memory");
        return QC_NO_MEMORY;
    }
    forget_user(options);
    options->mode = LOGIN_PASSWORD;
    options->user = user_copy;
    options->password = password_copy;
    return QC_OK;
}

qc_status qc_options_set_secret_file(qc_options *options, const char *path)
{
    if (options == NULL)
        return QC_NO_MEMORY;
    struct secret secret;
    bool proved = secret_read(path ? path : "", &secret, &options->problem);
    if (proved && !login_keys_derive((struct slice){secret.bytes, secret.size}, &options->keys))
        proved = problem_set(&options->problem, "OpenSSL cannot compute HMAC-SHA256");
    explicit_bzero(&secret, sizeof secret);
    if (!proved)
        return QC_INVALID;
    forget_user(options);
    options->mode = LOGIN_SECRET;
    return QC_OK;
}

qc_status qc_options_set_local(qc_options *options, bool local)
{
    if (options == NULL)
        return QC_NO_MEMORY;
    options->local = local;
    return QC_OK;
}

static bool remember(char **kept, const char *path)
{
    free(*kept);
    *kept = path ? strdup(path) : NULL;
    return path == NULL || *kept != NULL;
}

static qc_status set_up_tls(qc_options *options, bool has_paths)
{
    struct problem *problem = &options->problem;
    SSL_CTX_free(options->tls_context);
    SSL_CTX *context = options->tls_context = has_paths ? tls_context_new(problem) : NULL;
    options->tls_failed =
        context == NULL || !tls_context_trust(context, options->ca_path, problem) ||
        (options->certificate_path &&
         !tls_context_identify(context, options->certificate_path, options->key_path, problem));
    if (!has_paths)
        problem_set(problem, "out of memory");
    return !options->tls_failed ? QC_OK : context ? QC_INVALID : QC_NO_MEMORY;
}

qc_status qc_options_set_tls(qc_options *options, const char *ca_file)
{
    return options ? set_up_tls(options, remember(&options->ca_path, ca_file)) : QC_NO_MEMORY;
}

qc_status qc_options_set_tls_certificate(qc_options *options, const char *certificate_file,
                                         const char *key_file)
{
    if (options == NULL)
        return QC_NO_MEMORY;
    if (certificate_file == NULL)
        certificate_file = "";
    return set_up_tls(options,
                      remember(&options->key_path, key_file ? key_file : certificate_file) &&
                          remember(&options->certificate_path, certificate_file));
}
