#include "proc/tcp_table.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>

/* "0100007F:1F90". The address is one or four words, each as it lies in memory. */
static struct tcp_end parse_end(const char *text)
{
	enum {
		DIGITS = 8
	};
	size_t length = strcspn(text, ":");
	size_t words = MIN(length / DIGITS, 4);
	struct tcp_end end = { .address.s6_addr16[5] = 0xffff };

	for (size_t i = 0; i < words; i++) {
		g_autofree char *word = g_strndup(text + DIGITS * i, DIGITS);

		end.address.s6_addr32[4 - words + i] = g_ascii_strtoull(word, NULL, 16);
	}
	end.port = text[length] ? g_ascii_strtoull(text + length + 1, NULL, 16) : 0;
	return end;
}

static void add_entries(GArray *table, pid_t pid, const char *name)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/net/%s", pid, name);
	FILE *file = fopen(path, "re");
	char line[256], local[40], remote[40], state[4], timer[4], inode[24];

	while (file && fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%*[ 0-9]: %39s %39s %3s %*s %2s%*s %*s %*s %*s %23s", local,
			   remote, state, timer, inode) != 5)
			continue;

		struct tcp_entry entry = { parse_end(local), parse_end(remote),
					   g_ascii_strtoull(state, NULL, 16),
					   g_ascii_strtoull(inode, NULL, 10),
					   !g_str_equal(timer, "00") };

		g_array_append_val(table, entry);
	}
	if (file)
		fclose(file);
}

GArray *tcp_table_read(pid_t pid)
{
	GArray *table = g_array_new(false, false, sizeof(struct tcp_entry));

	add_entries(table, pid, "tcp");
	add_entries(table, pid, "tcp6");
	return table;
}

static char *describe_end(const struct tcp_end *end)
{
	bool ipv4 = IN6_IS_ADDR_V4MAPPED(&end->address);
	char text[INET6_ADDRSTRLEN];

	inet_ntop(ipv4 ? AF_INET : AF_INET6, &end->address.s6_addr32[ipv4 ? 3 : 0], text,
		  sizeof(text));
	return g_strdup_printf(ipv4 ? "%s:%u" : "[%s]:%u", text, end->port);
}

char *tcp_entry_describe(const struct tcp_entry *entry)
{
	g_autofree char *local = describe_end(&entry->local);
	g_autofree char *remote = describe_end(&entry->remote);

	return entry->state == TCP_LISTEN
		       ? g_strdup_printf("the listener on %s", local)
		       : g_strdup_printf("the connection from %s to %s", local, remote);
}
