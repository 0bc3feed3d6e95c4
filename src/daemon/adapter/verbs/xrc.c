/* XRC domains, which processes of a host share by a file, and the receive QPs that they own. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/adapter/objects/qp.h"
#include "daemon/adapter/objects/xrc.h"
#include "daemon/adapter/shortcut/gate.h"
#include "daemon/adapter/verbs/handlers.h"

static struct xrc_domain *domain_of_file(const struct adapter *adapter, int file)
{
	struct stat wanted, known;

	if (fstat(file, &wanted))
		return NULL;
	for (GList *link = adapter->xrc_domains; link; link = link->next) {
		struct xrc_domain *domain = link->data;

		if (!fstat(domain->file, &known) && known.st_dev == wanted.st_dev &&
		    known.st_ino == wanted.st_ino)
			return domain;
	}
	return NULL;
}

/* Holds the inode, so that its number is not reused, but not the program's open file and locks. */
static int hold_inode(int file)
{
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", file);

	return open(path, O_PATH | O_CLOEXEC);
}

int verb_open_xrcd(struct verb *verb)
{
	struct adapter *adapter = verb->object->adapter;
	int file = verb->message->fd_count ? verb->message->fds[0] : -1;
	int flags = verb->request.xrcd.oflags;
	struct xrc_domain *domain = file >= 0 ? domain_of_file(adapter, file) : NULL;
	struct xrcd *xrcd;

	if (!(verb_profile(verb)->features.flags & IBV_DEVICE_XRC))
		return verb_lacks(verb, "XRC");
	if (domain && (flags & O_EXCL))
		return verb_refuse(verb, EINVAL,
				   "the file has a domain already, and O_EXCL is set");
	if (!domain && file >= 0 && !(flags & O_CREAT))
		return verb_refuse(verb, EAGAIN, "the file has no domain, and O_CREAT is not set");
	xrcd = verb_new_object(verb, OBJECT_XRCD, sizeof(*xrcd));
	if (!xrcd)
		return -ENOMEM;
	if (!domain) {
		domain = g_new0(struct xrc_domain, 1);
		domain->file = file >= 0 ? hold_inode(file) : -1;
		if (domain->file >= 0)
			adapter->xrc_domains = g_list_prepend(adapter->xrc_domains, domain);
	}
	domain->references++;
	xrcd->domain = domain;
	return 0;
}

void xrcd_take_down(struct object *object)
{
	struct adapter *adapter = object->adapter;
	struct xrc_domain *domain = ((struct xrcd *)object)->domain;

	if (--domain->references)
		return;
	adapter->xrc_domains = g_list_remove(adapter->xrc_domains, domain);
	if (domain->file >= 0)
		close(domain->file);
	g_free(domain);
}

static void add_reference(struct verb *verb, struct xrc_reference *reference, struct qp *qp)
{
	reference->qp = qp;
	qp->xrc_references = g_slist_prepend(qp->xrc_references, reference);
	object_hold(&reference->object, verb->object);
	verb->reply.qp.qpn = qp_number(qp);
	verb->reply.qp.state = qp_state(qp);
}

int verb_create_xrc_qp(struct verb *verb)
{
	struct xrc_reference *reference = verb_new_object(verb, OBJECT_XRC_QP, sizeof(*reference));
	struct qp *qp;

	if (!reference)
		return -ENOMEM;
	qp = g_new0(struct qp, 1);
	qp->domain = ((struct xrcd *)verb->object)->domain;
	if (qp_set_up(qp, verb, IBV_QPT_XRC_RECV)) {
		g_free(qp);
		object_free(&reference->object);
		return -ENOMEM;
	}
	g_queue_push_tail(&qp->domain->qps, qp);
	add_reference(verb, reference, qp);
	return 0;
}

int verb_open_qp(struct verb *verb)
{
	struct qp *qp = qp_find(verb->object->adapter, verb->request.qp.qpn);
	struct xrc_reference *reference;

	if (!qp || qp->domain != ((struct xrcd *)verb->object)->domain)
		return verb_refuse(verb, EINVAL, "the XRC domain has no QP 0x%x",
				   verb->request.qp.qpn);
	reference = verb_new_object(verb, OBJECT_XRC_QP, sizeof(*reference));
	if (!reference)
		return -ENOMEM;
	add_reference(verb, reference, qp);
	return 0;
}

void xrc_qp_take_down(struct object *object)
{
	struct qp *qp = ((struct xrc_reference *)object)->qp;

	/* Posters may be watching this process: see xrc_keeper(). */
	gates_close_incoming(qp);
	qp->xrc_references = g_slist_remove(qp->xrc_references, object);
	if (qp->xrc_references)
		return;
	g_queue_remove(&qp->domain->qps, qp);
	qp_dismantle(qp);
	g_free(qp);
}
