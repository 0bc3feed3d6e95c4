/* A fabric: its hosts, the subnet between them, and the modules that work on both. */
#pragma once

#include "daemon/core/device_file.h"
#include "daemon/model/host.h"
#include "profile/profile.h"

/* The command line's FABRIC OPTIONS. They do not change while the fabric runs. */
struct fabric_options {
	enum subnet_link link;
	unsigned int adapters; /* as these two options were given, or 1 */
	unsigned int rails;
	bool embedded_sm;
	bool weak_ordering;
	bool no_shortcut;
	bool fast_timeouts;
	bool own_network;
	bool routed;
	uint64_t seed;	     /* chosen at random unless given */
	const char *capture; /* an absolute path, or NULL */
	const char *wire;    /* the address as typed, or NULL */
};

/* What a fabric is made from. All of it must outlast the fabric. */
struct fabric_config {
	const char *name;
	const char *directory; /* also the daemon's working directory */
	struct fabric_options options;
	const struct profile *profile; /* NULL for the default. It is copied. */
	struct loop *loop;
	struct event_log *log;
	const struct module *const *modules; /* ends with NULL */
	struct daemon *daemon;		     /* NULL in a unit test */
};

struct fabric {
	uint32_t id; /* random; as in a mark */
	const char *name;
	const char *directory;
	struct fabric_options options;
	struct profile profile; /* of every device */
	struct loop *loop;
	struct event_log *log;
	const struct module *const *modules;
	unsigned int module_count; /* of those that have been started */

	struct subnet *subnet;
	unsigned int host_count;
	struct host *hosts; /* host N is hosts[N - 1] */
	unsigned int device_count;
	struct device *devices;	 /* those of all hosts */
	unsigned int most_ports; /* that one host has */
	struct device_files device_files;

	GQueue held_clients; /* which have asked to attach to a crashed host */
	unsigned int living_clients;
	uint32_t last_client_id;
	unsigned int unsettled; /* orders that the wardens have yet to carry out */

	/* Each module's own. */
	struct link *link;
	struct adapters *adapters;
	struct diagnosis *diagnosis;
	struct history *history;
	struct stalls *stalls;
	struct observers *observers;
	struct faults *faults;
	struct recorder *recorder; /* NULL unless `weft explore` records this run */
	struct wire *wire;
	struct net *net;
	struct capture *capture;
	struct wardens *wardens;
	GQueue netlink_sockets;
	uint32_t last_job;
	struct daemon *daemon;
};

/* Takes over the topology, and starts the modules. NULL, with words for the user, if one fails. */
struct fabric *fabric_new(const struct fabric_config *config, struct topology *topology,
			  GString *error);
/* Ends every client, and stops the modules. No host may be crashed. */
void fabric_free(struct fabric *fabric);

static inline bool fabric_is_roce(const struct fabric *fabric)
{
	return fabric->options.link == SUBNET_ROCE;
}

/* By name, in any letter case; NULL if there is none. */
struct host *host_find(const struct fabric *fabric, const char *name);
/* Where programs run unless told, and the one host that --wire connects. */
struct host *host_default(const struct fabric *fabric);
