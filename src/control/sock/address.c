/* Finds, compares and prints addresses. */
#include "control/sock/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/parse.h"

static bool take_mark(struct word *word, char mark) {
    if (word->length == 0 || word->start[0] != mark)
        return false;
    word->start++;
    word->length--;
    return true;
}

/* As in NCCL, a mark holds for the rest of the list. */
bool interface_is_chosen(const char *filter, const char *name) {
    bool excludes = false, exact = false, lists_wanted = false, wanted = false;
    for (struct word item; word_next(&filter, &item);) {
        excludes |= take_mark(&item, '^');
        exact |= take_mark(&item, '=');
        if (item.length == 0)
            continue;
        bool matches = strncmp(name, item.start, item.length) == 0 && !(exact && name[item.length]);
        if (matches && excludes)
            return false;
        lists_wanted |= !excludes;
        wanted |= matches;
    }
    return wanted || !lists_wanted;
}

static struct word bytes_of(const struct sockaddr *address) {
    const union socket_address *known = (const void *)address;
    if (address && address->sa_family == AF_INET)
        return (struct word){(const char *)&known->v4.sin_addr, 4};
    if (address && address->sa_family == AF_INET6)
        return (struct word){(const char *)&known->v6.sin6_addr, 16};
    return (struct word){"", 0};
}

static bool are_equal(const struct sockaddr *a, const struct sockaddr *b) {
    struct word first = bytes_of(a), second = bytes_of(b);
    return first.length == second.length && memcmp(first.start, second.start, first.length) == 0;
}

static bool is_loopback(const struct sockaddr *address) {
    struct word bytes = bytes_of(address);
    return bytes.length == 4
               ? bytes.start[0] == 127
               : bytes.length == 16 && memcmp(bytes.start, &in6addr_loopback, 16) == 0;
}

/* An IPv6 link-local address means nothing without the other node's name for the link. */
static bool can_leave_the_node(const struct sockaddr *address) {
    struct word bytes = bytes_of(address);
    return bytes.length > 0 && !is_loopback(address) &&
           !(bytes.length == 16 && IN6_IS_ADDR_LINKLOCAL((const struct in6_addr *)bytes.start));
}

static int count_v4(const struct addresses *addresses) {
    return (int)min_size(addresses->v4_count, MAX_V4);
}

int addresses_count(const struct addresses *addresses) {
    return count_v4(addresses) + (int)min_size(addresses->v6_count, MAX_V6);
}

union socket_address addresses_at(const struct addresses *addresses, int index, uint16_t port) {
    union socket_address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    if (index < count_v4(addresses)) {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address.v4.sin_addr, addresses->v4[index], 4);
    } else {
        memcpy(&address.v6.sin6_addr, addresses->v6[index - count_v4(addresses)], 16);
    }
    return address;
}

void addresses_add(struct addresses *addresses, const struct sockaddr *address) {
    struct word bytes = bytes_of(address);
    for (int i = 0; i < addresses_count(addresses); i++) {
        union socket_address held = addresses_at(addresses, i, 0);
        if (are_equal(&held.any, address))
            return;
    }
    if (bytes.length == 4 && addresses->v4_count < MAX_V4)
        memcpy(addresses->v4[addresses->v4_count++], bytes.start, bytes.length);
    if (bytes.length == 16 && addresses->v6_count < MAX_V6)
        memcpy(addresses->v6[addresses->v6_count++], bytes.start, bytes.length);
}

tutti_status addresses_find(const char *filter, struct addresses *found) {
    /* These seldom lead anywhere, so they take only the room that is left. */
    static const char *const passes[] = {"^docker,br-,virbr,veth,cni,flannel,cali,kube", ""};
    struct ifaddrs *interfaces;
    memset(found, 0, sizeof *found);
    if (getifaddrs(&interfaces) < 0)
        return error_from_errno("list the network interfaces");
    for (size_t pass = 0; pass < COUNT_OF(passes); pass++)
        for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next)
            if (each->ifa_flags & IFF_UP && can_leave_the_node(each->ifa_addr) &&
                interface_is_chosen(filter, each->ifa_name) &&
                interface_is_chosen(passes[pass], each->ifa_name))
                addresses_add(found, each->ifa_addr);
    freeifaddrs(interfaces);
    if (addresses_count(found) > 0)
        return TUTTI_OK;
    return FAIL(TUTTI_ERR_SYSTEM, "no network interface%s%s has an address for other nodes",
                filter[0] ? " that matches TUTTI_SOCKET_IFNAME=" : "", filter);
}

static int count_here(const struct addresses *addresses) {
    struct ifaddrs *interfaces;
    int count = 0;
    if (getifaddrs(&interfaces) < 0)
        return 0;
    for (int i = 0; i < addresses_count(addresses); i++) {
        union socket_address address = addresses_at(addresses, i, 0);
        const struct ifaddrs *each = interfaces;
        while (each && !are_equal(each->ifa_addr, &address.any))
            each = each->ifa_next;
        count += each != NULL;
    }
    freeifaddrs(interfaces);
    return count;
}

bool addresses_are_here(const struct addresses *addresses) {
    return count_here(addresses) == addresses_count(addresses);
}

tutti_status addresses_resolve(const char *host, struct addresses *found, bool *is_here) {
    struct addrinfo *answers;
    int result = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &answers);
    memset(found, 0, sizeof *found);
    *is_here = false;
    if (result != 0)
        return FAIL(TUTTI_ERR_ARGUMENT, "could not look up the host \"%s\": %s", host,
                    gai_strerror(result));
    /* Many systems give their own name a loopback address. */
    for (const struct addrinfo *each = answers; each; each = each->ai_next) {
        *is_here |= is_loopback(each->ai_addr);
        if (can_leave_the_node(each->ai_addr))
            addresses_add(found, each->ai_addr);
    }
    freeaddrinfo(answers);
    *is_here |= count_here(found) > 0;
    return TUTTI_OK;
}

const char *address_text(const union socket_address *address, char text[INET6_ADDRSTRLEN]) {
    struct word bytes = bytes_of(&address->any);
    if (bytes.length == 16 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        bytes = (struct word){bytes.start + 12, 4};
    return bytes.length == 0 ? "an unknown address"
                             : inet_ntop(bytes.length == 4 ? AF_INET : AF_INET6, bytes.start, text,
                                         INET6_ADDRSTRLEN);
}
