/*
 * Character devices in /dev/infiniband. Each open file is a socket, and each driver is written much
 * as a kernel's is. A module lists its drivers in `drivers`.
 *
 * A handler returns what the system call returns, or a negative errno. To block, it returns
 * DEVICE_WAIT, having changed nothing: the caller then sleeps until the file is ready, and makes
 * the same call again. So O_NONBLOCK (EAGAIN), signals, thread cancellation and the caller's other
 * threads need no care here. No handler is called while the file's host is crashed.
 */
#pragma once

#include "daemon/core/client.h"
#include "ipc/device.h"

/* Who makes a call. A fork or an exec gives another client. */
struct device_caller {
	uint32_t client_id;
	uint32_t user; /* effective, by the caller's own word */
};

/* An open file. Like the kernel's, it may be shared by several descriptors and processes. */
struct device_file {
	const struct device_driver *driver;
	struct host *host;
	struct port *port; /* NULL unless the driver is per_port */
	pid_t pid;	   /* of the process that opened it */
	void *state;	   /* the driver's own */
	struct device_caller opener;
	bool first_of_program; /* it is rdma_cm, which that program had never opened before */
};

/* User pointers go to client_read_memory() and client_write_memory() with `client`. */
struct device_call {
	struct device_file *file;
	struct client *client;
	struct device_caller caller;
};

struct device_driver {
	const char *name;
	bool per_port; /* NAME0 is port 1, NAME1 is port 2, and so on */
	bool infiniband_only;
	bool open_to_guests; /* it gives no control of the fabric */
	unsigned int major;
	unsigned int minor; /* of the first file */
	unsigned int abi_version;

	/*
	 * After DEVICE_WAIT this is called again with the same file, once that is ready, unless
	 * the caller gives up. `close` follows either 0 or DEVICE_WAIT, and no error.
	 */
	int (*open)(struct device_call *call);
	/* The last descriptor has gone; or the host has lost power, and its state is HOST_OFF. */
	void (*close)(struct device_file *file);
	/* These may be NULL: EINVAL, or ENOTTY for ioctl. `data` is a copy, aligned to 8. */
	int (*read)(struct device_call *call, uint64_t buffer, size_t length);
	int (*write)(struct device_call *call, const void *data, size_t length);
	int (*ioctl)(struct device_call *call, unsigned int command, uint64_t argument);
};

/*
 * Whether poll() finds the file readable; cheap if nothing changes. Turning it off takes effect
 * at the end of a call that involves the file: this one, or else the next.
 */
void device_file_set_ready(struct device_file *file, bool ready);
/* Something new has come: makes the file ready, and is an edge for EPOLLET even if it was. */
void device_file_wake(struct device_file *file);

/* The number in its socket's name; see ipc/device.h. */
uint64_t device_file_nonce(const struct device_file *file);

/*
 * Finds the file behind another of the caller's descriptors, of the same driver and host. The
 * handler must return any result but 0 as its own, having changed nothing: it may be no error but
 * a request to the caller, after which the call comes again.
 */
int device_file_resolve_fd(struct device_call *call, int fd, struct device_file **file);

/* The rest is for the owner of all open files. */

struct device_files {
	struct loop *loop;
	GHashTable *by_inode;
	GHashTable *by_nonce;
};

void device_files_init(struct device_files *files, struct loop *loop);
/* Closes every file. */
void device_files_clear(struct device_files *files);
/* Of struct device_file. The caller frees the list. */
GList *device_files_list(const struct device_files *files);

/* These answer a client's MSG_DEVICE: one to open a file like `file`, or one for an open file. */
void device_files_open(struct device_files *files, struct client *client,
		       const struct device_file *file, unsigned int minor);
void device_files_call(struct device_files *files, struct client *client, struct message *message);

/*
 * Calls on a frozen file fail. If its last descriptor goes, its driver hears of that only when it
 * thaws, and then the file is freed.
 */
void device_file_set_frozen(struct device_file *file, bool frozen);
void device_file_close(struct device_file *file);
