#include "daemon/fault/words.h"

#include <errno.h>
#include <infiniband/umad_cm.h>
#include <string.h>

#include "proto/packet.h"

enum {
	LONGEST_WORD = 64,
	FAST_VERBS = 12, /* they come first in `verbs` */
};

static const char *const verbs[] = {
	"ibv_post_send",
	"ibv_post_recv",
	"ibv_post_srq_recv",
	"ibv_poll_cq",
	"ibv_req_notify_cq",
	"ibv_query_device",
	"ibv_query_port",
	"ibv_create_ah",
	"ibv_destroy_ah",
	"rdma_init_qp_attr",
	"ibv_reg_mr",
	"ibv_dereg_mr",
	"ibv_open_device",
	"ibv_alloc_pd",
	"ibv_dealloc_pd",
	"ibv_rereg_mr",
	"ibv_alloc_mw",
	"ibv_dealloc_mw",
	"ibv_alloc_dm",
	"ibv_free_dm",
	"ibv_open_xrcd",
	"ibv_close_xrcd",
	"ibv_create_comp_channel",
	"ibv_destroy_comp_channel",
	"ibv_create_cq",
	"ibv_resize_cq",
	"ibv_destroy_cq",
	"ibv_create_srq",
	"ibv_modify_srq",
	"ibv_query_srq",
	"ibv_destroy_srq",
	"ibv_create_qp",
	"ibv_open_qp",
	"ibv_modify_qp",
	"ibv_query_qp",
	"ibv_destroy_qp",
	"ibv_attach_mcast",
	"ibv_detach_mcast",
	"rdma_create_event_channel",
	"rdma_create_id",
	"rdma_destroy_id",
	"rdma_bind_addr",
	"rdma_resolve_addr",
	"rdma_resolve_route",
	"rdma_listen",
	"rdma_connect",
	"rdma_accept",
	"rdma_establish",
	"rdma_reject",
	"rdma_disconnect",
	"rdma_get_cm_event",
	"rdma_set_option",
	"rdma_notify",
	"rdma_join_multicast",
	"rdma_leave_multicast",
	"rdma_migrate_id",
	NULL,
};

const char *const *verb_names(void)
{
	return verbs;
}

bool verb_is_fast(const char *verb)
{
	for (size_t i = 0; i < FAST_VERBS; i++)
		if (g_str_equal(verbs[i], verb))
			return true;
	return false;
}

const char *cm_packet_name(uint16_t attribute)
{
	static const char *const names[] = { "REQ",  "MRA",	 "REJ",	     "REP", "RTU", "DREQ",
					     "DREP", "SIDR_REQ", "SIDR_REP", "LAP", "APR" };
	size_t index = attribute - UMAD_CM_ATTR_REQ;

	return index < G_N_ELEMENTS(names) ? names[index] : NULL;
}

const char **packet_names(void)
{
	static const char *const families[] = { "SEND", "WRITE", "READ", "READ_RESPONSE" };
	const char **names = g_new0(const char *, G_N_ELEMENTS(families) + OP_MASK + 18);
	size_t count = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(families); i++)
		names[count++] = families[i];
	for (unsigned int operation = 0; operation <= OP_MASK; operation++)
		if (opcode_name(SERVICE_RC | operation))
			names[count++] = opcode_name(SERVICE_RC | operation);
	for (uint16_t attribute = UMAD_CM_ATTR_REQ; cm_packet_name(attribute); attribute++)
		names[count++] = cm_packet_name(attribute);
	return names;
}

static const char *const requests[] = { "SEND", "WRITE", "READ", "ATOMIC", NULL };

const char *const *request_names(void)
{
	return requests;
}

const char *request_name(uint8_t opcode)
{
	static const unsigned int traits[] = { IS_SEND, IS_WRITE, IS_READ, IS_ATOMIC };

	for (size_t i = 0; requests[i]; i++)
		if ((opcode_traits(opcode) & (traits[i] | IS_RESPONSE)) == traits[i])
			return requests[i];
	return NULL;
}

const char **trigger_names(void)
{
	GPtrArray *names = g_ptr_array_new();

	for (const char *const *name = requests; *name; name++)
		g_ptr_array_add(names, (void *)*name);
	for (uint16_t attribute = UMAD_CM_ATTR_REQ; cm_packet_name(attribute); attribute++)
		g_ptr_array_add(names, (void *)cm_packet_name(attribute));
	for (size_t i = 0; i < G_N_ELEMENTS(verbs); i++)
		g_ptr_array_add(names, (void *)verbs[i]);
	return (const char **)g_ptr_array_free(names, false);
}

const char **errno_names(void)
{
	const char **names = g_new0(const char *, EHWPOISON + 1);
	size_t count = 0;

	for (int error = 1; error <= EHWPOISON; error++)
		if (strerrorname_np(error))
			names[count++] = strerrorname_np(error);
	return names;
}

const char *find_name(const char *const *names, const char *word)
{
	while (*names && g_ascii_strcasecmp(*names, word))
		names++;
	return *names;
}

static bool same_letter(char a, char b)
{
	return g_ascii_tolower(a) == g_ascii_tolower(b);
}

/* Insertions, deletions, changes and swaps of neighbours. */
static unsigned int edit_distance(const char *a, const char *b)
{
	size_t rows = strnlen(a, LONGEST_WORD);
	size_t columns = strnlen(b, LONGEST_WORD);
	uint8_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1];

	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			if (!i || !j) {
				cost[i][j] = i + j;
				continue;
			}
			cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
					 cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
		}
	}
	return cost[rows][columns];
}

const char *nearest_name(const char *const *names, const char *word)
{
	const char *best = NULL;
	unsigned int least = UINT_MAX;

	for (; *names; names++) {
		/* Part of a name, such as "dup" or "reg_mr", is nearer than any other word. */
		bool part = strlen(word) >= 3 && strcasestr(*names, word);
		unsigned int distance = edit_distance(*names, word) + (part ? 0 : LONGEST_WORD);

		if (distance < least) {
			least = distance;
			best = *names;
		}
	}
	return best;
}

const char *unit_meant(const char *const *units, const char *word)
{
	/* Each row begins with the unit. */
	static const char *const spellings[][6] = {
		{ "s", "sec", "secs", "second", "seconds" },
		{ "ms", "m", "msec", "msecs" },
		{ "us", "u", "µs", "usec", "usecs" },
		{ "min", "m", "mins", "minute", "minutes" },
		{ "msgs", "m", "message", "messages" },
		{ "B", "byte", "bytes" },
		{ "KiB", "K", "KB", "Ki" },
		{ "MiB", "M", "MB", "Mi" },
		{ "GiB", "G", "GB", "Gi" },
	};
	const char *meant = NULL;

	for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++) {
		if (!find_name(units, spellings[i][0]) || !find_name(spellings[i], word))
			continue;
		if (meant)
			return NULL;
		meant = spellings[i][0];
	}
	return meant;
}
