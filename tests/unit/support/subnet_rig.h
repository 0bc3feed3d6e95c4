/* A subnet with a clock, and clients that ask it things. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "proto/mad.h"
#include "subnet/agent.h"
#include "subnet/fields.h"

struct subnet_rig {
	struct subnet *subnet;
	uint64_t now;
	unsigned int changes; /* all that port_changed() has reported */
	GRand *random;
	unsigned int loss_percent; /* of MADs on QP1 */
};

struct subnet_client {
	struct subnet_rig *rig;
	struct subnet_port *port;
	struct mad_agent *agent;
	GPtrArray *inbox; /* GBytes */
	struct mad_peer sender;
	unsigned int timeouts;
	uint32_t last_tid;
};

/* Runs the subnet until it has nothing more to do at once. */
struct subnet_rig *subnet_rig_new(struct topology *topology, enum subnet_link link, bool sm);
void subnet_rig_free(struct subnet_rig *rig);
void subnet_rig_run(struct subnet_rig *rig, uint64_t ms);
struct subnet_port *subnet_rig_port(struct subnet_rig *rig, const char *node, unsigned int number);
/* Where a data packet from one port to another ends. */
struct subnet_route subnet_rig_route(struct subnet_port *from, const struct subnet_port *to);
struct topology *topology_of(const char *text);

struct subnet_client *subnet_client_new(struct subnet_rig *rig, struct subnet_port *port,
					struct mad_agent_config config);
void subnet_client_free(struct subnet_client *client);
const void *subnet_client_last(const struct subnet_client *client, size_t *length);
/* Sends a request, and returns its response, which stays in the inbox; NULL after a timeout. */
const void *subnet_client_call(struct subnet_client *client, uint16_t lid, void *mad,
			       size_t *length);
/* A directed SMP; a Set if there is data. `path` is a string of port numbers. */
const struct umad_smp *subnet_client_smp(struct subnet_client *client, const char *path,
					 uint16_t attribute, uint32_t modifier, const void *data);
const struct umad_sa_packet *subnet_client_sa(struct subnet_client *client, uint8_t method,
					      uint16_t attribute, uint64_t components,
					      const void *record, size_t size, size_t *count);

#define SMP_CLIENT ((struct mad_agent_config){ .qpn = 0 })
#define SA_CLIENT ((struct mad_agent_config){ .qpn = 1, .rmpp = true })
