/* Multicast: a socket for each group that a QP of the wire's host is attached to. */
#include "daemon/wire/private.h"

static GList *readers;

bool wire_carries_group(const struct subnet_port *port, const struct gid *group)
{
	return port == wire.port && wire_has_family_of(group) && wire_is_multicast(group);
}

int wire_join(const struct subnet_port *port, const struct gid *group)
{
	if (!wire_carries_group(port, group))
		return 0;

	int fd = wire_open_group_socket(group);

	if (fd < 0)
		return fd;
	readers = g_list_prepend(readers, wire_reader_new(fd, group));
	return 0;
}

static int compare_destination(const void *reader, const void *group)
{
	return memcmp(&((const struct wire_reader *)reader)->destination, group,
		      sizeof(struct gid));
}

void wire_leave(const struct subnet_port *port, const struct gid *group)
{
	GList *link =
		port == wire.port ? g_list_find_custom(readers, group, compare_destination) : NULL;

	if (!link)
		return;
	wire_reader_free(link->data);
	readers = g_list_delete_link(readers, link);
}
