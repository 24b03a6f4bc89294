/* Checks, registers and loads public transports. */
#include "core/plugins.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tutti/version.h>

#include "base/fork.h"
#include "base/numbers.h"
#include "base/parse.h"
#include "core/transport.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* The struct as version 1 first had it. Later fields are optional. */
enum { FIRST_SIZE = SIZE_THROUGH(tutti_transport, abort), LARGEST_SIZE = 4096 };

/* Entries are only added, and an entry is complete before `count` covers it. */
static struct {
    pthread_mutex_t lock;
    _Atomic int count;
    struct plugin plugins[MAX_REGISTERED];
    void *libraries[MAX_REGISTERED];
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER};
LOCK_ACROSS_FORK(registry.lock)

static tutti_status check_version(const tutti_transport *transport) {
    if (!transport)
        return FAIL(TUTTI_ERR_ARGUMENT, "the transport is NULL");
    if (transport->size < FIRST_SIZE || transport->size > LARGEST_SIZE)
        return FAIL(TUTTI_ERR_ARGUMENT,
                    "the transport's size is %zu; start from TUTTI_TRANSPORT_INIT",
                    transport->size);
    if (transport->version != TUTTI_TRANSPORT_VERSION)
        return FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "the transport was built for version %u of <tutti/transport.h>, but Tutti %s has "
            "version %d; rebuild it",
            transport->version, tutti_version(), TUTTI_TRANSPORT_VERSION);
    return TUTTI_OK;
}

static bool asks_too_much(const tutti_transport *transport) {
    for (size_t at = sizeof *transport; at < transport->size; at++)
        if (((const char *)transport)[at] != 0)
            return true;
    return transport->flags & ~(uint32_t)(TUTTI_TRANSPORT_GPU | TUTTI_TRANSPORT_CALLING_THREAD |
                                          TUTTI_TRANSPORT_SHORT_SENDS);
}

static tutti_status check_fields(const tutti_transport *transport) {
    const char *name = transport->name ? transport->name : "";
    bool on_gpu = transport->flags & TUTTI_TRANSPORT_GPU;
    if (!name[0] || strlen(name) >= TRANSPORT_NAME_SIZE || name[strspn(name, NAME_CHARACTERS)])
        return FAIL(
            TUTTI_ERR_ARGUMENT,
            "the transport's name is \"%.64s\"; it takes 1 to %d letters, digits, '_' and '-'",
            name, TRANSPORT_NAME_SIZE - 1);
    if (asks_too_much(transport))
        return FAIL(TUTTI_ERR_UNSUPPORTED,
                    "transport %s sets a flag or a field that Tutti %s does not have", name,
                    tutti_version());
    if (!transport->open || !transport->close ||
        (on_gpu ? !transport->submit : !transport->advance))
        return FAIL(TUTTI_ERR_ARGUMENT, "transport %s needs open, close and %s", name,
                    on_gpu ? "submit" : "advance");
    return TUTTI_OK;
}

static void copy_transport(struct plugin *plugin, const tutti_transport *transport) {
    plugin->transport = (tutti_transport){0};
    memcpy(&plugin->transport, transport, min_size(transport->size, sizeof *transport));
    snprintf(plugin->name, sizeof plugin->name, "%s", transport->name);
    plugin->transport.name = plugin->name;
}

struct transport_list plugins_list(const struct plugin *attached) {
    struct transport_list list = {0};
    for (int i = 0, registered = atomic_load(&registry.count); i < registered; i++)
        list.at[list.count++] = &registry.plugins[i].transport;
    if (attached)
        list.at[list.count++] = &attached->transport;
    for (const tutti_transport *const *built_in = public_transport_list; *built_in; built_in++)
        list.at[list.count++] = *built_in;
    return list;
}

bool plugins_is_built_in(const tutti_transport *transport) {
    const tutti_transport *const *built_in = public_transport_list;
    while (*built_in && *built_in != transport)
        built_in++;
    return *built_in;
}

static tutti_status check_name_is_free(const char *name) {
    struct transport_list list = plugins_list(NULL);
    bool taken = false;
    for (int i = 0; i < list.count; i++)
        taken |= strcasecmp(list.at[i]->name, name) == 0;
    for (const struct transport *const *direct = transport_list; *direct; direct++)
        taken |= strcasecmp((*direct)->name, name) == 0;
    return taken ? FAIL(TUTTI_ERR_ARGUMENT, "there is already a transport named %s", name)
                 : TUTTI_OK;
}

/* Under the lock. */
static tutti_status add(const tutti_transport *transport, void *library) {
    tutti_status status;
    int index = atomic_load(&registry.count);
    TRY(check_version(transport));
    TRY(check_fields(transport));
    TRY(check_name_is_free(transport->name));
    if (index == MAX_REGISTERED)
        return FAIL(TUTTI_ERR_UNSUPPORTED, "a process can register at most %d transports",
                    MAX_REGISTERED);
    copy_transport(&registry.plugins[index], transport);
    registry.libraries[index] = library;
    atomic_store(&registry.count, index + 1);
done:
    return status;
}

static tutti_status add_once(const tutti_transport *transport, void *library) {
    bool known = false;
    pthread_mutex_lock(&registry.lock);
    for (int i = 0; library && i < atomic_load(&registry.count); i++)
        known |= registry.libraries[i] == library;
    tutti_status status = known ? TUTTI_OK : add(transport, library);
    pthread_mutex_unlock(&registry.lock);
    return status;
}

tutti_status tutti_transport_register(const tutti_transport *transport) {
    return add_once(transport, NULL);
}

/* A library that has been registered is never unloaded. */
static tutti_status load(const char *path) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(TUTTI_ERR_ARGUMENT, "%s", dlerror());
    __typeof__(tutti_plugin) *entry = (__typeof__(tutti_plugin) *)dlsym(library, "tutti_plugin");
    tutti_status status = entry ? add_once(entry(), library)
                                : FAIL(TUTTI_ERR_ARGUMENT, "it does not define tutti_plugin");
    if (status != TUTTI_OK)
        dlclose(library);
    return status;
}

static tutti_status load_word(const char *start, size_t length) {
    char typed[PATH_MAX], path[PATH_MAX];
    snprintf(typed, sizeof typed, "%.*s", (int)min_size(length, PATH_MAX), start);
    struct word word = word_trim(typed);
    snprintf(path, sizeof path, "%.*s", (int)word.length, word.start);
    tutti_status status = path[0] ? load(path) : TUTTI_OK;
    return status == TUTTI_OK
               ? TUTTI_OK
               : FAIL(status, "TUTTI_PLUGINS names %.200s: %s", path, tutti_last_error());
}

/* A path may hold spaces, so only colons and commas separate them. */
tutti_status plugins_load(void) {
    tutti_status status = TUTTI_OK;
    const char *typed = secure_getenv("TUTTI_PLUGINS");
    struct word list = word_trim(typed ? typed : "");
    for (size_t at = 0, length; at < list.length && status == TUTTI_OK; at += length + 1) {
        length = min_size(strcspn(list.start + at, ":,"), list.length - at);
        status = load_word(list.start + at, length);
    }
    return status;
}

tutti_status plugin_attach(const tutti_transport *transport, struct plugin **attached) {
    tutti_status status = check_version(transport);
    if (status != TUTTI_OK)
        return status;
    TRY(check_fields(transport));
    TRY(check_name_is_free(transport->name));
    TRY((*attached = malloc(sizeof **attached)) ? TUTTI_OK : error_from_errno("copy a transport"));
    copy_transport(*attached, transport);
    atomic_init(&(*attached)->holders, 1);
done:
    if (status != TUTTI_OK && transport->release)
        transport->release(transport->context);
    return status;
}

struct plugin *plugin_hold(struct plugin *attached) {
    if (attached)
        atomic_fetch_add(&attached->holders, 1);
    return attached;
}

void plugin_drop(struct plugin *attached) {
    if (!attached || atomic_fetch_sub(&attached->holders, 1) > 1)
        return;
    if (attached->transport.release)
        attached->transport.release(attached->transport.context);
    free(attached);
}
