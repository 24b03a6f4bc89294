/* Finds, compares and prints addresses. */
#include "control/sock/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <string.h>

#include "base/numbers.h"
#include "base/parse.h"

static bool take_mark(struct word *word, char mark) {
    bool has_mark = word->length > 0 && word->start[0] == mark;
    *word = (struct word){word->start + has_mark, word->length - has_mark};
    return has_mark;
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

/* An IPv4 address is mapped, and one of any other family is zeros. */
static struct in6_addr as_v6(const struct sockaddr *address) {
    const union socket_address *known = (const void *)address;
    if (address && address->sa_family == AF_INET)
        return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), known->v4.sin_addr.s_addr}};
    return address && address->sa_family == AF_INET6 ? known->v6.sin6_addr : in6addr_any;
}

static bool is_loopback(struct in6_addr ip) {
    return IN6_IS_ADDR_LOOPBACK(&ip) || (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == 127);
}

/* An IPv6 link-local address means nothing without the other node's name for the link. */
static bool can_leave_the_node(struct in6_addr ip) {
    return !IN6_IS_ADDR_UNSPECIFIED(&ip) && !is_loopback(ip) && !IN6_IS_ADDR_LINKLOCAL(&ip);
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

/* A mask with the bit of its index, or 0. */
static unsigned find_address(const struct addresses *addresses, struct in6_addr ip) {
    for (int i = 0; i < addresses_count(addresses); i++) {
        union socket_address held = addresses_at(addresses, i, 0);
        if (memcmp(as_v6(&held.any).s6_addr, &ip, sizeof ip) == 0)
            return 1U << i;
    }
    return 0;
}

void addresses_add(struct addresses *addresses, const struct sockaddr *address) {
    struct in6_addr ip = as_v6(address);
    bool is_new = !find_address(addresses, ip);
    if (is_new && address->sa_family == AF_INET && addresses->v4_count < MAX_V4)
        memcpy(addresses->v4[addresses->v4_count++], &ip.s6_addr[12], 4);
    if (is_new && address->sa_family == AF_INET6 && addresses->v6_count < MAX_V6)
        memcpy(addresses->v6[addresses->v6_count++], &ip, sizeof ip);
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
            if (each->ifa_flags & IFF_UP && can_leave_the_node(as_v6(each->ifa_addr)) &&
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
    unsigned found = 0;
    if (getifaddrs(&interfaces) < 0)
        return 0;
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next)
        found |= find_address(addresses, as_v6(each->ifa_addr));
    freeifaddrs(interfaces);
    return __builtin_popcount(found);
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
        *is_here |= is_loopback(as_v6(each->ai_addr));
        if (can_leave_the_node(as_v6(each->ai_addr)))
            addresses_add(found, each->ai_addr);
    }
    freeaddrinfo(answers);
    *is_here |= count_here(found) > 0;
    return TUTTI_OK;
}

struct phrase address_name(const struct addresses *addresses, int index) {
    struct phrase name;
    union socket_address address = addresses_at(addresses, index, 0);
    getnameinfo(&address.any, sizeof address, name.text, sizeof name.text, NULL, 0, NI_NUMERICHOST);
    return name;
}
