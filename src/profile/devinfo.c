/*
 * Reads the output of `ibv_devinfo -v`, as people paste it. A device begins at its `hca_id:`. Lines
 * that are not `KEY: VALUE` with a key that we know, such as prompts, are passed over.
 */
#include <inttypes.h>

#include "base/name.h"
#include "profile/profile.h"

enum {
	MOST_COMPLETION_VECTORS = 1024,
	LONGEST_DEVICE_NAME = 48, /* leaves room for a number, and for a host's name beside it */
};

enum limit_trait {
	REQUIRED = 1 << 0,	   /* `ibv_devinfo -v` has always printed it */
	ZERO_IS_UNSTATED = 1 << 1, /* some drivers leave it at 0, though they have the feature */
	NOT_ZERO = 1 << 2,
	WITH_SRQS = 1 << 3, /* it is printed whenever max_srq is not 0 */
};

#define LIMIT(key, member, traits)                                                                 \
	{                                                                                          \
		key, offsetof(struct profile_limits, member), traits                               \
	}

static const struct limit {
	const char *key;
	size_t offset;
	unsigned int traits;
} limits[] = {
	LIMIT("max_mr_size", mr_size, REQUIRED | NOT_ZERO),
	LIMIT("max_qp", qp, REQUIRED | NOT_ZERO),
	LIMIT("max_qp_wr", qp_wr, REQUIRED | NOT_ZERO),
	LIMIT("max_sge", sge, REQUIRED | NOT_ZERO),
	LIMIT("max_sge_rd", read_sge, REQUIRED | ZERO_IS_UNSTATED),
	LIMIT("max_cq", cq, REQUIRED | NOT_ZERO),
	LIMIT("max_cqe", cqe, REQUIRED | NOT_ZERO),
	LIMIT("max_mr", mr, REQUIRED | NOT_ZERO),
	LIMIT("max_pd", pd, REQUIRED | NOT_ZERO),
	LIMIT("max_qp_rd_atom", responder_rd_atomic, REQUIRED),
	LIMIT("max_qp_init_rd_atom", initiator_rd_atomic, REQUIRED),
	LIMIT("max_mw", mw, REQUIRED),
	LIMIT("max_mcast_grp", mcast_groups, REQUIRED),
	LIMIT("max_mcast_qp_attach", mcast_qps, REQUIRED),
	LIMIT("max_ah", ah, REQUIRED | ZERO_IS_UNSTATED),
	LIMIT("max_srq", srq, REQUIRED),
	LIMIT("max_srq_wr", srq_wr, WITH_SRQS),
	LIMIT("max_srq_sge", srq_sge, WITH_SRQS),
	LIMIT("maximum available device memory", device_memory, 0),
	LIMIT("max_msg_sz", message, ZERO_IS_UNSTATED),
	LIMIT("num_comp_vectors", completion_vectors, ZERO_IS_UNSTATED),
};

/* A line with an hca_id. */
struct heading {
	unsigned int line; /* 0 before the first */
	char name[PROFILE_TEXT_SIZE];
};

/* What the text has said of the device that is being read. */
struct device {
	struct heading heading;
	struct profile_identity identity; /* without names */
	bool stated[G_N_ELEMENTS(limits)];
	uint64_t values[G_N_ELEMENTS(limits)];
	bool has_flags, has_atomics;
	struct profile_features features;
	uint32_t *odp_list; /* the set to which the next lines of SUPPORT_ add, if any */
};

struct reader {
	struct profile *profile;
	struct profile_error *error;
	unsigned int line;
	struct device device;
	/* People paste the output without -v too, so a device may come briefly and also in full. */
	GHashTable *full; /* the names of those that have come in full */
	GArray *brief;	  /* of struct heading */
};

static G_GNUC_PRINTF(3, 4) bool refuse(struct reader *reader, unsigned int line, const char *format,
				       ...)
{
	va_list arguments;

	reader->error->line = line;
	va_start(arguments, format);
	g_vsnprintf(reader->error->cause, sizeof(reader->error->cause), format, arguments);
	va_end(arguments);
	return false;
}

/* Decimal or hexadecimal. A unit may follow, as in "131072Bytes". */
static bool read_number(struct reader *reader, const char *key, const char *value, uint64_t most,
			uint64_t *number)
{
	g_autofree char *digits = g_ascii_strdown(value, -1);
	bool hexadecimal = g_str_has_prefix(digits, "0x");

	if (g_str_has_suffix(digits, "bytes"))
		digits[strlen(digits) - strlen("bytes")] = 0;
	return g_ascii_string_to_unsigned(g_strchomp(digits) + (hexadecimal ? 2 : 0),
					  hexadecimal ? 16 : 10, 0, most, number, NULL) ||
	       refuse(reader, reader->line, "%s must be a number from 0 to %" PRIu64, key, most);
}

static bool read_uint32(struct reader *reader, const char *key, const char *value, uint32_t most,
			uint32_t *result)
{
	uint64_t number = 0;
	bool valid = read_number(reader, key, value, most, &number);

	*result = number;
	return valid;
}

/* The text goes into sysfs and to terminals. */
static bool read_text(struct reader *reader, const char *key, const char *value,
		      char result[PROFILE_TEXT_SIZE])
{
	for (const char *at = value; *at; at++)
		if (!g_ascii_isprint(*at))
			return refuse(reader, reader->line, "%s must be printable ASCII", key);
	if (strlen(value) >= PROFILE_TEXT_SIZE)
		return refuse(reader, reader->line, "%s has more than %d characters", key,
			      PROFILE_TEXT_SIZE - 1);
	memset(result, 0, PROFILE_TEXT_SIZE);
	g_strlcpy(result, value, PROFILE_TEXT_SIZE);
	return true;
}

static void intersect(struct profile_features *to, const struct profile_features *with)
{
	to->flags &= with->flags;
	to->odp.general_caps &= with->odp.general_caps;
	to->odp.per_transport_caps.rc_odp_caps &= with->odp.per_transport_caps.rc_odp_caps;
	to->odp.per_transport_caps.uc_odp_caps &= with->odp.per_transport_caps.uc_odp_caps;
	to->odp.per_transport_caps.ud_odp_caps &= with->odp.per_transport_caps.ud_odp_caps;
	to->xrc_odp &= with->xrc_odp;
	to->atomics &= with->atomics;
	to->timestamps &= with->timestamps;
}

static size_t index_of(const char *key)
{
	size_t i = 0;

	while (i < G_N_ELEMENTS(limits) && !g_str_equal(key, limits[i].key))
		i++;
	return i;
}

static const char *first_missing(const struct device *device)
{
	unsigned int needed = REQUIRED | (device->values[index_of("max_srq")] ? WITH_SRQS : 0);

	for (size_t i = 0; i < G_N_ELEMENTS(limits); i++)
		if ((limits[i].traits & needed) && !device->stated[i])
			return limits[i].key;
	return !device->has_flags ? "device_cap_flags" : !device->has_atomics ? "atomic_cap" : NULL;
}

static bool refuse_incomplete(struct reader *reader, const struct heading *heading,
			      const char *missing)
{
	return refuse(reader, heading->line,
		      "%s has no %s; give the whole output of `ibv_devinfo -v`, with the -v",
		      heading->name, missing);
}

/* The device of the text that comes first in full gives the ids. Each gives a name, once. */
static void take_identity(struct reader *reader)
{
	struct profile_identity *identity = &reader->profile->identity;
	unsigned int place = g_hash_table_size(reader->full);

	if (!place)
		*identity = reader->device.identity;
	if (g_hash_table_add(reader->full, g_strdup(reader->device.heading.name)) &&
	    place < PROFILE_DEVICE_NAMES)
		g_strlcpy(identity->device_names[place], reader->device.heading.name,
			  PROFILE_TEXT_SIZE);
}

static bool end_device(struct reader *reader)
{
	const struct device *device = &reader->device;

	if (!device->heading.line)
		return true;
	if (!memchr(device->stated, true, sizeof(device->stated))) {
		g_array_append_vals(reader->brief, &device->heading, 1);
		return true;
	}
	if (first_missing(device))
		return refuse_incomplete(reader, &device->heading, first_missing(device));
	take_identity(reader);
	for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
		uint64_t *limit = G_STRUCT_MEMBER_P(&reader->profile->limits, limits[i].offset);

		if (device->values[i] || !(limits[i].traits & ZERO_IS_UNSTATED))
			*limit = MIN(*limit, device->values[i]);
	}
	intersect(&reader->profile->features, &device->features);
	return true;
}

/* The name becomes that of a directory. */
static bool begin_device(struct reader *reader, const char *name)
{
	if (!end_device(reader))
		return false;
	if (!name_is_plain(name, LONGEST_DEVICE_NAME))
		return refuse(reader, reader->line, "hca_id " NAME_RULE, LONGEST_DEVICE_NAME);
	reader->device =
		(struct device){ .heading.line = reader->line,
				 .identity = { .firmware = "0.0.0", .board_id = "unknown" } };
	g_strlcpy(reader->device.heading.name, name, sizeof(reader->device.heading.name));
	return true;
}

/* Tag matching has a max_sge of its own, further down, so the first line with a key counts. */
static bool read_limit(struct reader *reader, size_t i, const char *value)
{
	struct device *device = &reader->device;

	if (device->stated[i])
		return true;
	device->stated[i] = true;
	/* Drivers that mean "no limit" may print their int as -1. */
	if (g_str_equal(value, "-1"))
		device->values[i] = UINT64_MAX;
	else if (!read_number(reader, limits[i].key, value, UINT64_MAX, &device->values[i]))
		return false;
	/* Marvell's driver has SRQs, and leaves this at 0. */
	if (!device->values[i] && i == index_of("max_srq_sge"))
		device->values[i] = device->values[index_of("max_sge")];
	if (!device->values[i] && (limits[i].traits & NOT_ZERO))
		return refuse(reader, reader->line, "%s is 0, so no program could use the device",
			      limits[i].key);
	return true;
}

static bool read_identity(struct reader *reader, const char *key, const char *value)
{
	struct profile_identity *identity = &reader->device.identity;

	if (g_str_equal(key, "fw_ver"))
		return read_text(reader, key, value, identity->firmware);
	if (g_str_equal(key, "board_id"))
		return read_text(reader, key, value, identity->board_id);
	if (g_str_equal(key, "vendor_id"))
		return read_uint32(reader, key, value, 0xffffff, &identity->vendor_id);
	if (g_str_equal(key, "vendor_part_id"))
		return read_uint32(reader, key, value, UINT16_MAX, &identity->part_id);
	if (g_str_equal(key, "hw_ver"))
		return read_uint32(reader, key, value, UINT32_MAX, &identity->hardware_version);
	return true;
}

static uint32_t *odp_list_named(struct profile_features *features, const char *key)
{
	if (g_str_equal(key, "rc_odp_caps"))
		return &features->odp.per_transport_caps.rc_odp_caps;
	if (g_str_equal(key, "uc_odp_caps"))
		return &features->odp.per_transport_caps.uc_odp_caps;
	if (g_str_equal(key, "ud_odp_caps"))
		return &features->odp.per_transport_caps.ud_odp_caps;
	return g_str_equal(key, "xrc_odp_caps") ? &features->xrc_odp : NULL;
}

static bool read_pair(struct reader *reader, const char *key, const char *value)
{
	struct device *device = &reader->device;

	if (g_str_equal(key, "hca_id"))
		return begin_device(reader, value);
	if (!device->heading.line)
		return true;
	device->odp_list = odp_list_named(&device->features, key);
	if (index_of(key) < G_N_ELEMENTS(limits))
		return read_limit(reader, index_of(key), value);
	if (g_str_equal(key, "transport") && g_ascii_strncasecmp(value, "InfiniBand", 10))
		return refuse(reader, reader->line,
			      "%s is neither an InfiniBand nor a RoCE device, which are all that "
			      "weft has; choose one with `ibv_devinfo -v -d NAME`",
			      device->heading.name);
	if (g_str_equal(key, "device_cap_flags")) {
		device->has_flags = true;
		return read_uint32(reader, key, value, UINT32_MAX, &device->features.flags);
	}
	if (g_str_equal(key, "atomic_cap")) {
		device->has_atomics = true;
		device->features.atomics = g_ascii_strncasecmp(value, "ATOMIC_NONE", 11);
	}
	device->features.timestamps |= g_str_equal(key, "completion timestamp_mask");
	return read_identity(reader, key, value);
}

/* A line with no colon, which may be an item of a list of capabilities. */
static void read_item(struct device *device, const char *item)
{
	static const struct {
		const char *name;
		uint32_t bit;
	} operations[] = {
		{ "support_send", IBV_ODP_SUPPORT_SEND },
		{ "support_recv", IBV_ODP_SUPPORT_RECV },
		{ "support_write", IBV_ODP_SUPPORT_WRITE },
		{ "support_read", IBV_ODP_SUPPORT_READ },
		{ "support_atomic", IBV_ODP_SUPPORT_ATOMIC },
		{ "support_srq", IBV_ODP_SUPPORT_SRQ_RECV },
	};

	if (g_str_equal(item, "odp_support"))
		device->features.odp.general_caps |= IBV_ODP_SUPPORT;
	if (g_str_equal(item, "odp_support_implicit"))
		device->features.odp.general_caps |= IBV_ODP_SUPPORT_IMPLICIT;
	for (size_t i = 0; device->odp_list && i < G_N_ELEMENTS(operations); i++)
		if (g_str_equal(item, operations[i].name))
			*device->odp_list |= operations[i].bit;
}

/* People add remarks after a value, as in "max_qp: 8192 # too few". */
static void cut_note(char *line)
{
	for (char *mark = line; (mark = strchr(mark, '#')); mark++)
		if (mark > line && g_ascii_isspace(mark[-1])) {
			*mark = 0;
			return;
		}
}

/* Mail puts "> " before a line, and web pages give no-break spaces for tabs. */
static bool read_line(struct reader *reader, const char *text)
{
	g_auto(GStrv) pieces = g_strsplit(text, "\u00a0", -1);
	g_autofree char *line = g_strjoinv(" ", pieces);
	char *start = line + strspn(line, "> \t");

	cut_note(start);

	char *colon = strchr(start, ':');
	g_autofree char *key = g_strchomp(g_ascii_strdown(start, colon ? colon - start : -1));

	if (colon)
		return read_pair(reader, key, g_strstrip(colon + 1));
	read_item(&reader->device, key);
	return true;
}

static bool read_lines(struct reader *reader, char **lines)
{
	for (char **line = lines; *line; line++) {
		reader->line++;
		if (!read_line(reader, *line))
			return false;
	}
	if (!end_device(reader))
		return false;
	for (unsigned int i = 0; i < reader->brief->len; i++) {
		const struct heading *heading = &g_array_index(reader->brief, struct heading, i);

		if (!g_hash_table_contains(reader->full, heading->name))
			return refuse_incomplete(reader, heading, limits[0].key);
	}
	return g_hash_table_size(reader->full) ||
	       refuse(reader, 0, "there is no hca_id; give the output of `ibv_devinfo -v`");
}

/* Sets what follows from the rest. */
static void conclude(struct profile *profile)
{
	struct profile_identity *identity = &profile->identity;
	struct profile_limits *found = &profile->limits;
	size_t stem = strlen(identity->device_names[0]);

	while (stem && g_ascii_isdigit(identity->device_names[0][stem - 1]))
		stem--;
	memcpy(identity->device_prefix, identity->device_names[0], stem);
	g_snprintf(identity->model, sizeof(identity->model), "%u", identity->part_id);
	found->read_sge = MIN(found->read_sge, found->sge);
	if (found->completion_vectors == MOST_COMPLETION_VECTORS)
		found->completion_vectors = profile_default()->limits.completion_vectors;
}

/* Some Windows programs save UTF-16, which its first two bytes tell. NULL if that is damaged. */
static char *decode(const char *text, size_t length)
{
	if (length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2)))
		return g_convert(text, (gssize)length, "UTF-8", "UTF-16", NULL, NULL, NULL);
	if (length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3)) {
		text += 3;
		length -= 3;
	}
	return memchr(text, 0, length) ? NULL : g_strndup(text, length);
}

bool profile_parse(const char *text, size_t length, struct profile *profile,
		   struct profile_error *error)
{
	g_autoptr(GHashTable) full = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GArray) brief = g_array_new(false, false, sizeof(struct heading));
	struct reader reader = { profile, error, .full = full, .brief = brief };
	g_autofree char *decoded = length <= PROFILE_MAX_TEXT ? decode(text, length) : NULL;

	if (length > PROFILE_MAX_TEXT)
		return refuse(&reader, 0, "a profile may have at most %d MiB",
			      PROFILE_MAX_TEXT >> 20);
	if (!decoded)
		return refuse(&reader, 0, "this is no text; give the output of `ibv_devinfo -v`");

	g_auto(GStrv) lines = g_strsplit(decoded, strchr(decoded, '\n') ? "\n" : "\r", -1);

	*profile = *profile_default();
	g_strlcpy(profile->name, "file", sizeof(profile->name));
	profile->limits.completion_vectors = MOST_COMPLETION_VECTORS;
	if (!read_lines(&reader, lines))
		return false;
	conclude(profile);
	return true;
}

bool profile_equal(const struct profile *a, const struct profile *b)
{
	const struct profile_features *x = &a->features;
	const struct profile_features *y = &b->features;

	return !memcmp(&a->identity, &b->identity, sizeof(a->identity)) &&
	       !memcmp(&a->limits, &b->limits, sizeof(a->limits)) && x->flags == y->flags &&
	       x->odp.general_caps == y->odp.general_caps &&
	       !memcmp(&x->odp.per_transport_caps, &y->odp.per_transport_caps,
		       sizeof(x->odp.per_transport_caps)) &&
	       x->xrc_odp == y->xrc_odp && x->atomics == y->atomics &&
	       x->timestamps == y->timestamps;
}
