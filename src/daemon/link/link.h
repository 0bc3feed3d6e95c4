/*
 * The one path of every frame:
 *
 *	link_send() -> taps -> queue -> route -> filters -> delivery
 *
 * A frame is delivered to the listeners, to the subnet if it is a MAD, or to the gateway if it is
 * for another machine. One that comes from there joins the path at the filters, by link_enter().
 *
 * Capture is a tap, faults are a filter, the wire is the gateway and the adapters are a listener.
 * None of them calls another: each plugs in here, by embedding one of the structs below.
 */
#pragma once

#include "daemon/link/frame.h"
#include "daemon/model/module.h"

extern const struct module link_module;

/* Sees each frame as it leaves its port, or as it comes in from outside. */
struct link_tap {
	void (*see)(struct link_tap *tap, const struct frame *frame);
};

struct link_filter {
	/*
	 * The frame has been routed and is about to be delivered. True keeps it from that: the
	 * filter has given it to link_lose() or link_delay(), or holds a copy for link_deliver().
	 */
	bool (*take)(struct link_filter *filter, const struct frame *frame);
	/*
	 * Whether it must see the frames between two ports; NULL is one outside the fabric. Call
	 * link_routes_changed() when an answer may change.
	 */
	bool (*watches)(struct link_filter *filter, const struct subnet_port *a,
			const struct subnet_port *b);
	/*
	 * Sets the flags, by host number - 1, of hosts whose IP packets it must see. For the
	 * packets between two hosts, either is enough. The same call follows a change.
	 */
	void (*claim_ip)(struct link_filter *filter, bool *hosts);
	/* Whether it delays frames mostly because others are ahead of them. */
	bool (*is_congested)(struct link_filter *filter);
};

/* The way to other machines. A fabric has one at most. */
struct link_gateway {
	/* Whether frames from the port to that GID, of a port or of a group, leave the fabric. */
	bool (*reaches)(struct link_gateway *gateway, const struct subnet_port *source,
			const struct gid *destination);
	/* The frame leaves within a turn of the loop. */
	void (*send)(struct link_gateway *gateway, const struct frame *frame);
	/* Whether it has yet to pass on what it was given. link_wake() follows when it has. */
	bool (*is_full)(struct link_gateway *gateway);
	/* How many packets of this size a QP may have unacknowledged. */
	uint32_t (*window)(struct link_gateway *gateway, uint32_t mtu);
	/* Frames for a group that it reaches come in from join to leave. 0 or a negative errno. */
	int (*join)(struct link_gateway *gateway, const struct gid *group);
	void (*leave)(struct link_gateway *gateway, const struct gid *group);
};

/* Each of these may be NULL. */
struct link_listener {
	/* A frame for a QP has reached its destination. */
	void (*receive)(struct link_listener *listener, const struct frame *frame);
	/* Something has happened outside link_drain(), which should be called soon. */
	void (*wake)(struct link_listener *listener);
	/* The answers of link_is_filtered() or of the subnet's tables may change from now on. */
	void (*routes_changed)(struct link_listener *listener);
	/* A filter has lost a frame. `cause` is one word. */
	void (*lost)(struct link_listener *listener, const struct frame *frame, const char *cause,
		     const char *text);
	/* A frame has found no way to its destination. */
	void (*unroutable)(struct link_listener *listener, const struct frame *frame,
			   struct subnet_route route);
	/* A filter holds a frame back for so long. `fault` is the words that asked for it. */
	void (*delayed)(struct link_listener *listener, const struct frame *frame, uint64_t delay,
			const char *fault);
	/* An IP packet has reached its destination. */
	void (*receive_ip)(struct link_listener *listener, const struct frame *frame);
};

/* These stay plugged in until link_unplug(). */
void link_add_tap(struct link *link, struct link_tap *tap);
void link_add_filter(struct link *link, struct link_filter *filter);
void link_set_gateway(struct link *link, struct link_gateway *gateway);
void link_add_listener(struct link *link, struct link_listener *listener);
void link_unplug(struct link *link, const void *plugged);

/* For senders. */

/*
 * Queues a packet that a port has made, so that no engine is entered from its own callback. A
 * `borrowed` payload is not copied: it must stay until link_drain() or link_copy_payloads().
 */
void link_send(struct link *link, struct subnet_port *source, const struct packet *packet,
	       bool borrowed);
void link_copy_payloads(struct link *link);
/* Delivers every queued frame, and those that are sent meanwhile. */
void link_drain(struct link *link);
/* Senders should make no more packets until they are woken. */
bool link_is_full(struct link *link);
/* How many packets to that GID a QP may have unacknowledged; 0 for any number. */
uint32_t link_window(struct link *link, const struct port *source, const struct gid *destination,
		     uint32_t mtu);
/*
 * Whether frames are late because their way is long, and there is room for many more. Senders may
 * then have more than usual unacknowledged.
 */
bool link_is_long(struct link *link);
/* Whether traffic must come this way, as frames: any at all, or that between two ports. */
bool link_is_tapped(const struct link *link);
bool link_is_filtered(struct link *link, const struct port *a, const struct port *b);
/* RoCE: whether a neighbour would answer for that GID, or need not be asked. */
bool link_resolves(struct link *link, const struct port *source, const struct gid *destination);
/* The device's ports start or stop listening to a multicast group. 0 or a negative errno. */
int link_join(struct link *link, const struct device *device, const struct gid *group);
void link_leave(struct link *link, const struct device *device, const struct gid *group);
bool gid_is_multicast(const struct gid *gid);

/* For the hosts' IP. It is in no port's counters, since most of it never comes this way. */

/* The longest IP packet: one that fills a frame of InfiniBand's, or holds one of RoCE's. */
uint32_t link_ip_mtu(const struct link *link);
/* Carries an IPv4 packet at once. With no destination, it is for all of the source's IP subnet. */
void link_send_ip(struct link *link, const struct port *source, const struct port *destination,
		  const uint8_t *packet, uint32_t length);
/* Whether the subnet's tables lead IP packets from one port to the other. */
bool link_ip_has_route(const struct port *source, const struct port *destination);
/* Sets the flags, by host number - 1, of the hosts whose IP a tap or a filter must see. */
void link_claim_ip(struct link *link, bool *hosts);

/* For the gateway. */

/* Shows the taps a frame that has come from outside, even one that is then refused. */
void link_show(struct link *link, const struct frame *frame);
/* Takes a frame from outside, whose destination is set, through the filters to there. */
void link_enter(struct link *link, const struct frame *frame);
void link_wake(struct link *link);

/* For filters. */

enum {
	LINK_MOST_DELAYED = 1 << 15
};

/* Delivers a routed frame, past the filters, if its destination can still take it. */
void link_deliver(struct link *link, const struct frame *frame);
/* The same with a copy, when clock_now() reaches `due`. False if LINK_MOST_DELAYED are waiting. */
bool link_delay(struct link *link, const struct frame *frame, uint64_t due);
/* Tells the listeners what has made a frame late. */
void link_note_delay(struct link *link, const struct frame *frame, uint64_t delay,
		     const char *fault);
bool link_can_delay(const struct link *link);
/* When the first delayed frame is due, or NEVER. */
uint64_t link_first_due(const struct link *link);
void link_lose(struct link *link, const struct frame *frame, const char *cause, const char *text);
void link_routes_changed(struct link *link);
