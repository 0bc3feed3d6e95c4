/* Attaching QPs to multicast groups. */
#include <errno.h>

#include "daemon/adapter/objects/group.h"
#include "daemon/adapter/objects/qp.h"
#include "daemon/adapter/verbs/handlers.h"

static guint gid_hash(const void *key)
{
	g_autoptr(GBytes) bytes = g_bytes_new_static(key, sizeof(struct gid));

	return g_bytes_hash(bytes);
}

static gboolean gid_equal(const void *a, const void *b)
{
	return !memcmp(a, b, sizeof(struct gid));
}

static int check(struct verb *verb, const struct qp *qp)
{
	uint16_t lid = verb->request.mcast.lid;

	if (qp->transport.type != IBV_QPT_UD)
		return verb_refuse(verb, EINVAL, "only UD QPs join multicast groups");
	if (!gid_is_multicast(&verb->request.mcast.gid))
		return verb_refuse(verb, EINVAL, "the GID is not a multicast address");
	if (!adapter_is_roce(qp->adapter) && (lid < LID_MULTICAST_FIRST || lid == LID_PERMISSIVE))
		return verb_refuse(verb, EINVAL, "0x%x is not a multicast LID", lid);
	return 0;
}

int verb_attach_mcast(struct verb *verb)
{
	uint32_t groups = verb_profile(verb)->limits.mcast_groups;
	uint32_t qps = verb_profile(verb)->limits.mcast_qps;
	struct qp *qp = (struct qp *)verb->object;
	struct adapter *adapter = qp->adapter;
	struct group *group = group_find(adapter, &verb->request.mcast.gid);

	if (check(verb, qp))
		return -EINVAL;
	if (!adapter->groups)
		adapter->groups = g_hash_table_new(gid_hash, gid_equal);
	if (group && g_slist_find(qp->groups, group))
		return 0;
	if (!groups || !qps)
		return verb_lacks(verb, "multicast");
	if (group ? group->qps->len == qps : g_hash_table_size(adapter->groups) == groups)
		return verb_refuse(verb, ENOMEM, "the host has at most %u groups of %u QPs", groups,
				   qps);
	if (!group) {
		int error =
			link_join(adapter->all->link, adapter->device, &verb->request.mcast.gid);

		if (error)
			return verb_refuse(verb, -error, "cannot join the group on the wire: %s",
					   g_strerror(-error));
		group = g_new(struct group, 1);
		*group = (struct group){ verb->request.mcast.gid, g_ptr_array_new() };
		g_hash_table_add(adapter->groups, group);
	}
	g_ptr_array_add(group->qps, qp);
	qp->groups = g_slist_prepend(qp->groups, group);
	qp->object.users++;
	return 0;
}

static void detach(struct qp *qp, struct group *group)
{
	qp->groups = g_slist_remove(qp->groups, group);
	qp->object.users--;
	g_ptr_array_remove(group->qps, qp);
	if (group->qps->len)
		return;
	link_leave(qp_adapters(qp)->link, qp->adapter->device, &group->gid);
	g_hash_table_remove(qp->adapter->groups, group);
	g_ptr_array_unref(group->qps);
	g_free(group);
}

int verb_detach_mcast(struct verb *verb)
{
	struct qp *qp = (struct qp *)verb->object;
	struct group *group = group_find(qp->adapter, &verb->request.mcast.gid);

	if (!group || !g_slist_find(qp->groups, group))
		return verb_refuse(verb, EINVAL, "the QP is not attached to that group");
	detach(qp, group);
	return 0;
}

void multicast_detach_all(struct qp *qp)
{
	while (qp->groups)
		detach(qp, qp->groups->data);
}
