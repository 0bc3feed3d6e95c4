/* The TCP sockets of a network namespace, as /proc/PID/net/tcp and tcp6 list them. */
#pragma once

#include <glib.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

struct tcp_end {
	struct in6_addr address; /* an IPv4 address is mapped */
	uint16_t port;
};

struct tcp_entry {
	struct tcp_end local;
	struct tcp_end remote;
	unsigned int state; /* TCP_ESTABLISHED, TCP_LISTEN and so on */
	uint64_t inode;	    /* 0 if no descriptor refers to it, as before accept() */
	bool has_timer;	    /* to send again, or to probe the peer */
};

/* An array of struct tcp_entry, for the namespace that the process is in. */
GArray *tcp_table_read(pid_t pid);
/* "the listener on ADDRESS:PORT" or "the connection from ADDRESS:PORT to ADDRESS:PORT". */
char *tcp_entry_describe(const struct tcp_entry *entry);
