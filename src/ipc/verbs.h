/* The bodies of MSG_VERBS: the verbs that the daemon performs. A reply's status is 0 or -errno. */
#pragma once

#include "ipc/message.h"
#include "ipc/qp.h"
#include "ipc/shm_ref.h"
#include "proto/address.h"

enum verbs_op {
	VERBS_JOIN,	   /* first of all; the reply brings the doorbell's eventfd */
	VERBS_MAP_SEGMENT, /* the reply brings its memfd */
	VERBS_OPEN,	   /* the reply brings the socket for async events */
	VERBS_DESTROY,	   /* any object */
	VERBS_QUERY_DEVICE,
	VERBS_QUERY_PORT,
	VERBS_ALLOC_PD, /* on a context, or on a PD for a parent domain */
	VERBS_OPEN_XRCD,
	VERBS_REG_MR,
	VERBS_REREG_MR,
	VERBS_ALLOC_MW,
	VERBS_ALLOC_DM,
	VERBS_CREATE_AH,
	VERBS_CREATE_CHANNEL, /* the reply brings the socket for completion events */
	/* The request brings a channel's epoll set and the reply a new pipe; with none it ends
	 * that. */
	VERBS_SET_EVENT_PIPE,
	VERBS_GET_EVENT_PIPE, /* the reply brings the one of a peer's channel */
	VERBS_CREATE_CQ,
	VERBS_RESIZE_CQ,
	VERBS_SYNC_CQ, /* finish or undo the push that is under way, and land every payload */
	VERBS_CREATE_SRQ,
	VERBS_MODIFY_SRQ,
	VERBS_QUERY_SRQ,
	VERBS_CREATE_QP,
	VERBS_OPEN_QP,
	VERBS_MODIFY_QP,
	VERBS_QUERY_QP,
	VERBS_ATTACH_MCAST,
	VERBS_DETACH_MCAST,
	VERBS_DESTINATION,	 /* where one of a QP's gates leads: a struct destination_info */
	VERBS_DESTINATION_NEEDS, /* see enum destination_need */
	VERBS_GIVE_MEM_FD,	 /* the request brings a mem_fd for `peer` to use */
	VERBS_GET_MEM_FD,	 /* the reply brings the one that `peer` gave */
	VERBS_LEASE,		 /* the reply brings the memfd of the keys, for writing */
	VERBS_ADOPT_MR,		 /* one of a lease, by its key */
	VERBS_STOP_COPIES,	 /* those of peers into or out of this process */
	VERBS_GIVE_MAPS,	 /* the request brings the process's /proc/PID/maps */
	VERBS_ASK,		 /* with ALERT_ASK: may this call go ahead? */
	VERBS_REPORT,		 /* a line for the event log */
	VERBS_POSTED,		 /* under --check, in place of the doorbell */
	VERBS_IDLE,		 /* under --check: the program is waiting for what it has posted */
	VERBS_SCAN,		 /* under --check: before a region is marked */
	VERBS_UNPOLLED,	 /* under --check: it sleeps on a CQ that it has not polled since arming it
			  */
	VERBS_DISCARDED, /* under --check: madvise() has taken pages away */
	VERBS_BARRIER,	 /* answered once the daemon has nothing left to do but wait for timers */
	VERBS_OPS,
};

enum {
	NO_OBJECT = 0,
	PORT_GIDS = 16,
	PORT_PKEYS = 32,
	CALL_NAME_SIZE = 32,
};

/* What a poster may ask for on behalf of a destination. ipc/landing.h explains the last three. */
enum destination_need {
	NEED_LOCK = 1 << 0, /* take the locks of the peer's queues, and end their holders' pushes */
	NEED_BYTE_RING = 1 << 1,
	NEED_DEFERRAL = 1 << 2, /* open it */
	NEED_LANDING = 1 << 3,	/* close it */
};

enum report_kind {
	REPORT_INHERITED, /* a forked child used its parent's object */
	REPORT_REFUSED,	  /* the library itself failed the call, for the reason given */
	REPORT_LIMIT,	  /* the same, where a program may only be feeling for a limit */
};

struct discarded_pages {
	uint64_t start;
	uint64_t end;
	uint64_t site;
	bool shared_too; /* else a shared mapping keeps its pages */
};

struct verbs_request {
	uint32_t op;
	uint32_t object_id; /* of the object acted on, or in which one is made */
	uint64_t site;	    /* where the program called the verb */
	uint64_t cookie;    /* a new object's, to come back in its events */
	union {
		uint32_t observers[MAX_OBSERVERS];
		uint64_t segment;
		uint32_t device; /* VERBS_OPEN: its position in the host */
		uint32_t port;
		uint32_t peer;
		uint32_t key;
		uint32_t entries;
		uint32_t mw_type;
		uint64_t dm_length;
		struct ibv_ah_attr ah;
		struct discarded_pages discarded;
		struct {
			bool sends;
			uint32_t retired; /* the send requests that the program knows to be over */
		} posted;
		struct {
			uint32_t async_events; /* acknowledged so far */
			uint32_t completion_events;
		} destroy;
		struct {
			int oflags; /* the file that names it, if any, comes with the request */
		} xrcd;
		struct {
			uint64_t address;
			uint64_t iova;
			uint64_t length;
			uint32_t access;
			uint32_t dm;
			uint32_t pd;   /* VERBS_REREG_MR's new one */
			bool marked;   /* under --check: see check_mappings.c */
			uint32_t kind; /* KEY_SHARED and KEY_MAPPABLE */
		} mr;
		struct {
			uint32_t entries;
			uint32_t channel;
			uint32_t parent_domain;
			bool timestamps;
			bool ignore_overrun;
		} cq;
		struct {
			struct ibv_srq_attr attr;
			int mask;
			uint32_t xrcd;
			uint32_t cq;
		} srq;
		struct {
			struct ibv_qp_cap cap;
			uint32_t type;
			uint32_t send_cq;
			uint32_t recv_cq;
			uint32_t srq;
			uint32_t qpn; /* VERBS_OPEN_QP */
			bool block_loopback;
			uint64_t send_ops; /* of an extended QP; else all that its type has */
		} qp;
		struct {
			struct ibv_qp_attr attr;
			int mask;
		} modify;
		struct {
			struct gid gid;
			uint16_t lid;
		} mcast;
		struct {
			uint32_t index;
			uint32_t number;       /* of a UD QP, or of an XRC SRQ */
			struct ibv_ah_attr av; /* UD only */
		} destination;
		struct {
			uint32_t index;
			uint32_t generation;
			uint32_t set; /* of enum destination_need */
		} needs;
		struct {
			uint32_t consumer; /* the process */
			uint32_t cq;	   /* any of the channel's */
			uint32_t id;
		} pipe;
		struct {
			uint32_t kind;
			int32_t error;
			char call[CALL_NAME_SIZE];
			char reason[96];
		} report;
	};
};

/* What a poster needs to reach one destination. It holds while the gate has this generation. */
struct destination_info {
	struct shm_ref gate_table; /* the QP's own, if it has one */
	uint32_t generation;
	uint32_t peer; /* the process */
	struct shm_ref peer_page;
	struct shm_ref
		keeper_page; /* XRC: of a process that has the QP open, unless the peer has */
	uint64_t keys;	     /* the segments of its device */
	uint64_t locks;
	uint32_t pd;
	uint32_t qpn;
	uint32_t qkey;
	uint32_t access; /* the QP's flags, less what the shortcut may not do */
	uint32_t mtu;	 /* in bytes */
	/* The daemon has closed its copy of our mem_fd for the peer: we must close ours. */
	bool mem_fd_withdrawn;
	/* Not so where a late receive can be an error, as with fewer than 7 RNR retries. */
	bool waits_for_receive;

	/* If `rq_shape` has no slots, whatever needs a receive goes through the engine. */
	struct shm_ref cq;
	struct shm_ref byte_ring;
	struct shm_ref rq;
	struct rq_shape rq_shape;
	uint32_t cq_capacity;
	uint32_t cq_id;
	uint32_t queue;
	uint32_t rq_pd; /* an SRQ has its own */
	bool shared_rq; /* other senders take from it too */
	bool locked_rq; /* some of them for another CQ, so it has a lock of its own */
	bool timestamps;
	bool announce; /* ring after the first message, which may raise COMM_EST */
	uint8_t path_bits;
	struct address address;
};

struct verbs_reply {
	uint32_t object_id; /* of a new object */
	union {
		struct {
			struct shm_ref page;
			uint64_t fabric;
			uint64_t cpus;
			uint32_t id;
			bool explained;
			bool checked;
			int32_t cause; /* after a refusal: the errno of what the daemon tried */
		} join;
		struct {
			uint64_t keys; /* the segment of the device's struct key_table */
		} open;
		struct {
			uint64_t size;
			bool writable;
		} segment;
		struct {
			uint32_t async_events; /* that the program has read */
			uint32_t completion_events;
		} destroy;
		struct {
			uint64_t system_guid;
			uint32_t vendor_id;
			uint32_t device_id;
			uint32_t capabilities;
		} device;
		struct {
			struct ibv_port_attr attr;
			struct gid gids[PORT_GIDS]; /* an empty entry is all zero */
			uint32_t v1_gids; /* a bit for each entry that is of RoCE version 1 */
			uint16_t pkeys[PORT_PKEYS];
			uint32_t mbps;
			char interface[16]; /* the name of its network interface */
		} port;
		uint32_t pd;
		struct {
			uint32_t key;
			bool allows_leases; /* VERBS_REG_MR: until the epoch ends */
		};
		struct {
			uint32_t first; /* the index of its first key */
			struct shm_ref notes;
		} lease;
		uint32_t allowance;    /* VERBS_CREATE_AH: for more handles like this one */
		uint32_t channel_page; /* an index in the process's page, or 0 */
		uint32_t pipe;	       /* the id of an event pipe */
		struct {
			struct shm_ref memory;
			uint32_t capacity;
		} cq;
		struct {
			struct shm_ref memory;
			struct rq_shape shape;
			struct ibv_srq_attr attr;
			uint32_t number;
		} srq;
		struct {
			struct shm_ref memory;
			struct qp_shape shape;
			uint32_t qpn;
			uint32_t poster;
			uint32_t state;
		} qp;
		uint32_t wants_mem_fd; /* VERBS_MODIFY_QP: a peer that has none yet, or 0 */
		int32_t pid; /* VERBS_GET_MEM_FD: the peer's, or 0 if only the mem_fd may be used */
		struct ibv_qp_attr attr;
		struct destination_info destination;
		struct shm_ref byte_ring;
	};
};

_Static_assert(sizeof(struct verbs_request) <= MESSAGE_MAX_VERBS_BODY, "too long a request");
_Static_assert(sizeof(struct verbs_reply) <= MESSAGE_MAX_VERBS_BODY, "too long a reply");

/* One packet on an async or a completion socket. */
struct event_record {
	uint64_t cookie; /* the object's; for a port's event, its number */
	uint64_t type;	 /* enum ibv_event_type; 0 for a completion */
};
