/* "HOST:PORT", with an IPv6 host in brackets. */
#ifndef WIRE_BASE_ADDRESS_H
#define WIRE_BASE_ADDRESS_H

#include "wire/base/bytes.h"
#include "wire/base/problem.h"

/* As getaddrinfo takes them. */
struct address {
    char host[254], port[6];
};

bool address_parse(struct slice text, struct address *address, struct problem *problem);

#endif
