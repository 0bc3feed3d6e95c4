/*
 * The control protocol. A fabric's daemon listens on a SEQPACKET socket in the fabric's directory.
 * A connection begins with MSG_HELLO. Each request gets one reply of the same type, and a client
 * sends no request before the last one has been answered.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What `weft run` tells the programs under it. */
#define ENV_FABRIC "WEFT_FABRIC"
#define ENV_FABRIC_DIR "WEFT_FABRIC_DIR"
#define ENV_HOST "WEFT_HOST"
#define ENV_OBSERVERS "WEFT_OBSERVERS" /* see daemon/diagnose/observers.h; innermost first */
#define ENV_PTRACER "WEFT_PTRACER"     /* a pid; see mark_admit_warden() */
#define ENV_GUEST_KEY                                                                              \
	"WEFT_GUEST_KEY" /* the name of the guests' socket; see daemon/core/server.h */

/* In the fabric's directory. */
#define FABRIC_SOCKET "control"
#define FABRIC_HOST_TABLE "names"    /* a struct host_identity for each host, in order */
#define FABRIC_TREES "hosts"	     /* hosts/NAME/sys and hosts/NAME/dev */
#define FABRIC_ETC_HOSTS "etc-hosts" /* with --net own, every host's /etc/hosts */

/* Where sysfs puts the adapters: a PCI domain that no machine has. */
#define DEVICE_PCI_DOMAIN "fff0:"
#define SYSFS_PCI_FUNCTIONS "/sys/bus/pci/devices"

enum {
	MESSAGE_MAX_BODY = 4096,
	MESSAGE_MAX_VERBS_BODY = 512,
	MESSAGE_MAX_FDS = 4,
	MAX_OBSERVERS = 8,
	HOST_NAME_SIZE = 64,
	HOST_MAX_PORTS = 16, /* over all its devices, and so the most devices too */
	DEVICE_NAME_SIZE = 64,
	GUEST_KEY_SIZE = 40,	/* with the NUL */
	FABRIC_PATH_SIZE = 512, /* of a fabric's directory, with the NUL */
};

enum message_type {
	MSG_HELLO = 1, /* the build id, both ways; this number and the header never change */
	MSG_JSON,      /* text, in pieces; see daemon/core/request.h */
	MSG_TREE,      /* struct tree_request; answered once the host's files are up to date */
	/*
	 * The host's name with its NUL, and the descriptors of enum attach_fd. The status is the
	 * sender's pid, as it sees that.
	 * The reply is a struct host_identity, or with an error the words for it.
	 */
	MSG_ATTACH,
	MSG_VERBS,    /* opaque here; after MSG_ATTACH only */
	MSG_DEVICE,   /* see ipc/device.h; after MSG_ATTACH only */
	MSG_STAND_IN, /* struct stand_in_request; see daemon/hosts/stand_ins.h */
	MSG_WARDEN,   /* the connection is a warden's from now on, and is not answered */
	MSG_ORDER,    /* this and the next two are on a warden's connection; see ipc/warden.h */
	MSG_WARNING,
	MSG_SOCKET,
	MSG_MAILBOX, /* once, after MSG_ATTACH; the reply brings a memfd: see ipc/mailbox.h */
	MSG_NETLINK, /* the host's name with its NUL; the reply brings a socket: see ipc/netlink.h
		      */
};

enum attach_fd {
	ATTACH_MEMORY,	   /* a mem_fd: an open /proc/thread-self/mem */
	ATTACH_DAEMON_END, /* with the next, a pair of sockets: see daemon/core/signals.h */
	ATTACH_SHARED_END,
};

enum message_flags {
	MESSAGE_MORE = 1 << 0,	     /* MSG_JSON: the text goes on in the next message */
	MESSAGE_FDS_LOST = 1 << 1,   /* set on receipt: the receiver is out of descriptors */
	MESSAGE_FROM_INIT = 1 << 2,  /* MSG_ATTACH: the sender is process 1 of its PID namespace */
	MESSAGE_FROM_GUEST = 1 << 3, /* MSG_ATTACH: set on receipt, whatever the sender said */
	MESSAGE_HAS_STACK = 1 << 4,  /* after MSG_ATTACH: a struct call_stack follows the body */
};

/* Where a call came from, for a fabric that records. */
struct call_stack {
	uint64_t depth;
	void *returns[32]; /* innermost first */
};

struct message_header {
	uint16_t type;
	uint16_t flags;
	int32_t status; /* in a reply: 0 or more, or a negative errno */
};

struct message {
	unsigned int fd_count;
	int fds[MESSAGE_MAX_FDS];
	size_t length; /* of the body */
	struct message_header header;
	_Alignas(8) unsigned char body[MESSAGE_MAX_BODY];
};

enum host_state {
	HOST_RUNNING,
	HOST_CRASHED, /* the CPU side is stopped, the adapter side lives */
	HOST_OFF,
};

struct host_identity {
	char name[HOST_NAME_SIZE];
	uint32_t number;      /* from 1 */
	uint32_t address;     /* of its port 0: IPv4, in host byte order */
	uint32_t port_count;  /* over all its devices */
	uint32_t link_layer;  /* IBV_LINK_LAYER_INFINIBAND or IBV_LINK_LAYER_ETHERNET */
	uint32_t on_wire;     /* not 0: to others the host is the machine itself */
	uint32_t own_network; /* not 0: its interfaces are real, and need no hook */
	uint32_t fabric_id;   /* as in a mark */
	uint32_t recorded;    /* not 0: each request is to have its struct call_stack */
	/* In the host table these two are kept up to date. */
	uint16_t state;	    /* an enum host_state */
	uint16_t unsettled; /* not 0: its processes have yet to be brought in line with that */
};

struct stand_in_request {
	uint32_t address; /* both in host byte order */
	uint32_t port;
};

struct tree_request {
	char host[HOST_NAME_SIZE];
	uint32_t counters; /* not 0: bring counters/ and hw_counters/ up to date too */
};

/* The version and a digest of the sources. Both ends of a connection must have the same. */
extern const char weft_build_id[];

/* Sets the type and the body, which must fit, and no descriptors. `body` may be NULL. */
void message_init(struct message *message, enum message_type type, const void *body, size_t length);
/* The descriptor is copied by message_send(), and stays the caller's. */
void message_add_fd(struct message *message, int fd);
/* Takes a descriptor out of a received message, leaving -1. Gives -1 if there is none. */
int message_take_fd(struct message *message, unsigned int index);
/* Closes the descriptors that have not been taken. */
void message_close_fds(struct message *message);

/*
 * These block as the socket does, go on after a signal, and are no cancellation points. They
 * return 0 or a negative errno: -ECONNRESET if the other end has gone, -EBADMSG for a packet that
 * is no message. Descriptors arrive with FD_CLOEXEC.
 */
int message_send(int socket, const struct message *message);
int message_receive(int socket, struct message *message);

/* Connects to the daemon in `directory`, which must be this user's. The socket, or an error. */
int message_dial(const char *directory);
/* Exchanges MSG_HELLO. With -EPROTO it has told standard error that the builds differ. */
int message_greet(int socket);
/* Both of those. */
int message_connect(const char *directory);
/* The same for a guest of root's fabric. */
int message_connect_as_guest(const char *directory, const char *key);
