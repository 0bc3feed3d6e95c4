/* What the files of the subnet administrator share. */
#pragma once

#include "subnet/sm/sm.h"

#define SA_STATUS(name) (UMAD_SA_STATUS_##name << 8)

struct sa {
	struct sm *sm;
	struct mad_agent *agent;
	GPtrArray *groups;     /* struct group by MLID - LID_MULTICAST_FIRST; NULL where free */
	GArray *subscriptions; /* struct subscription */
	GArray *services;      /* struct service */
};

struct sa_request {
	struct sa *sa;
	const struct sm_view *view;
	const struct record_type *type;
	const struct mad_peer *peer;
	struct sm_port *requester;
	bool trusted;
	uint32_t modifier;
	uint64_t components;
	const void *record;
	GByteArray *answer; /* the headers, then the records so far */
	bool overflow;
};

/* Handlers return a MAD status. */
struct record_type {
	uint16_t attribute;
	uint16_t size;		/* a multiple of 8 */
	const uint16_t *widths; /* of the components in bits, ending with 0 */
	uint16_t (*find)(struct sa_request *request);
	uint16_t (*set)(struct sa_request *request);
	uint16_t (*remove)(struct sa_request *request);
};

/* sa.c */
/* Whether the record agrees with the request's in those of `components` that it has. */
bool sa_matches(const struct sa_request *request, const void *record, uint64_t components);
void sa_append(struct sa_request *request, const void *record);
/* Appends the record if it matches in every component. */
void sa_offer(struct sa_request *request, const void *record);
struct sm_port *sa_port_by_gid(const struct sa_request *request, const void *gid);
/* The P_Key that `from` would use to reach `to`: in `partition`, or in any if that is 0. */
uint16_t sa_shared_pkey(const struct sm_port *from, const struct sm_port *to, uint16_t partition);

/* sa_records.c: what the sweep found. Ends with an empty entry. */
extern const struct record_type topology_records[];

/* sa_path.c */
extern const struct record_type path_record;

enum quantity {
	QUANTITY_PLAIN, /* MTUs and lifetimes, whose codes are in order */
	QUANTITY_RATE,
};

/* The SA's code for the rate of the port's link. */
uint8_t sa_port_rate(const struct sm_port *port);
/* The selector and value that a request asks for; without the value, "the best there is". */
uint8_t sa_wish(uint64_t components, unsigned int selector_bit, uint8_t field);
bool sa_satisfies(enum quantity quantity, uint8_t wish, uint8_t value);
/* The largest value up to `limit` that satisfies the wish, or 0. */
uint8_t sa_choose(enum quantity quantity, uint8_t wish, uint8_t limit);

/* sa_multicast.c */
extern const struct record_type member_record;
void multicast_reset(struct sa *sa);
void multicast_clear(struct sa *sa);
void multicast_forget_port(struct sa *sa, uint64_t guid);
void multicast_write_tables(struct sa *sa);

/* sa_inform.c */
extern const struct record_type inform_info, inform_info_record;
GArray *subscriptions_new(void);
void inform_forget_port(struct sa *sa, uint64_t guid);
/* Traps 64 to 67. `subject` is the port that has the GID, or NULL for a group. */
void inform_of_gid(struct sa *sa, uint16_t trap, const void *gid, const struct sm_port *subject);

/* sa_service.c */
extern const struct record_type service_record;
GArray *services_new(void);
