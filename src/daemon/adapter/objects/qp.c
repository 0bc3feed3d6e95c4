#include "daemon/adapter/objects/qp.h"

bool qp_lives(const struct qp *qp)
{
	for (GSList *link = qp->xrc_references; link; link = link->next)
		if (process_lives(((struct object *)link->data)->owner))
			return true;
	return !qp->domain && process_lives(qp->object.owner);
}

void qp_raise(struct qp *qp, enum ibv_event_type event)
{
	if (!qp->domain)
		object_raise(&qp->object, event);
	for (GSList *link = qp->xrc_references; link; link = link->next)
		object_raise(link->data, event);
}

void qps_foreach(const struct adapters *adapters, void (*visit)(struct qp *qp))
{
	for (unsigned int i = 0; i < adapters->fabric->device_count; i++) {
		const struct adapter *adapter = adapters->fabric->devices[i].adapter;
		GHashTableIter iterator;
		void *qp;

		if (!adapter)
			continue;
		g_hash_table_iter_init(&iterator, adapter->qps);
		while (g_hash_table_iter_next(&iterator, NULL, &qp))
			visit(qp);
	}
}
