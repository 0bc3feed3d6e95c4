/*
 * Reads the output of `ibv_devinfo -v`, as people paste it. A device begins at its `hca_id:`. Lines
 * that are not `KEY: VALUE` with a key that we know, such as prompts, are passed over.
 */
#include <inttypes.h>

#include "profile/profile.h"

enum {
	MOST_COMPLETION_VECTORS = 1024,
	LONGEST_DEVICE_NAME = 48, /* leaves room for a number, and for a host's name beside it */
};

enum limit_trait {
	REQUIRED = 1 << 0,	   /* `ibv_devinfo -v` has always printed it */
	ZERO_IS_UNSTATED = 1 << 1, /* some drivers leave it at 0, though they have the feature */
	NOT_ZERO = 1 << 2,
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
	LIMIT("max_srq_wr", srq_wr, 0),
	LIMIT("max_srq_sge", srq_sge, 0),
	LIMIT("maximum available device memory", device_memory, 0),
	LIMIT("max_msg_sz", message, ZERO_IS_UNSTATED),
	LIMIT("num_comp_vectors", completion_vectors, ZERO_IS_UNSTATED),
};

/* What the text has said of the device that is being read. */
struct device {
	unsigned int line; /* of its hca_id; 0 before the first */
	char name[PROFILE_TEXT_SIZE];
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
	unsigned int device_count; /* of those that have ended */
	struct device device;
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

static const char *first_missing(const struct device *device)
{
	for (size_t i = 0; i < G_N_ELEMENTS(limits); i++)
		if ((limits[i].traits & REQUIRED) && !device->stated[i])
			return limits[i].key;
	return !device->has_flags ? "device_cap_flags" : !device->has_atomics ? "atomic_cap" : NULL;
}

static bool end_device(struct reader *reader)
{
	const struct device *device = &reader->device;
	const char *missing = first_missing(device);

	if (!device->line)
		return true;
	if (missing)
		return refuse(
			reader, device->line,
			"%s has no %s; give the whole output of `ibv_devinfo -v`, with the -v",
			device->name, missing);
	for (size_t i = 0; i < G_N_ELEMENTS(limits); i++) {
		uint64_t *limit = G_STRUCT_MEMBER_P(&reader->profile->limits, limits[i].offset);

		if (device->values[i] || !(limits[i].traits & ZERO_IS_UNSTATED))
			*limit = MIN(*limit, device->values[i]);
	}
	intersect(&reader->profile->features, &device->features);
	reader->device_count++;
	return true;
}

/* The name becomes that of a directory. One that comes twice is the same device, pasted again. */
static bool begin_device(struct reader *reader, const char *name)
{
	struct profile_identity *identity = &reader->profile->identity;
	unsigned int i = 0;

	if (!end_device(reader))
		return false;
	if (!g_ascii_isalnum(*name) || strlen(name) > LONGEST_DEVICE_NAME ||
	    name[strspn(name, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "._-")])
		return refuse(
			reader, reader->line,
			"hca_id must start with a letter or digit, go on with those or . _ -, "
			"and be at most %d long",
			LONGEST_DEVICE_NAME);
	reader->device = (struct device){ .line = reader->line };
	g_strlcpy(reader->device.name, name, sizeof(reader->device.name));
	while (i < PROFILE_DEVICE_NAMES && *identity->device_names[i] &&
	       !g_str_equal(identity->device_names[i], name))
		i++;
	if (i < PROFILE_DEVICE_NAMES)
		g_strlcpy(identity->device_names[i], name, PROFILE_TEXT_SIZE);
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
	if (!device->values[i] && (limits[i].traits & NOT_ZERO))
		return refuse(reader, reader->line, "%s is 0, so no program could use the device",
			      limits[i].key);
	return true;
}

static bool read_identity(struct reader *reader, const char *key, const char *value)
{
	struct profile_identity *identity = &reader->profile->identity;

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
	if (!device->line)
		return true;
	device->odp_list = odp_list_named(&device->features, key);
	for (size_t i = 0; i < G_N_ELEMENTS(limits); i++)
		if (g_str_equal(key, limits[i].key))
			return read_limit(reader, i, value);
	if (g_str_equal(key, "transport") && g_ascii_strncasecmp(value, "InfiniBand", 10))
		return refuse(reader, reader->line,
			      "%s is neither an InfiniBand nor a RoCE device, which are all that "
			      "weft has; choose one with `ibv_devinfo -v -d NAME`",
			      device->name);
	if (g_str_equal(key, "device_cap_flags")) {
		device->has_flags = true;
		return read_uint32(reader, key, value, UINT32_MAX, &device->features.flags);
	}
	if (g_str_equal(key, "atomic_cap")) {
		device->has_atomics = true;
		device->features.atomics = g_ascii_strncasecmp(value, "ATOMIC_NONE", 11);
	}
	device->features.timestamps |= g_str_equal(key, "completion timestamp_mask");
	return reader->device_count || read_identity(reader, key, value);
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

/* Mail puts "> " before a line, and web pages give no-break spaces for tabs. */
static bool read_line(struct reader *reader, const char *text)
{
	g_auto(GStrv) pieces = g_strsplit(text, "\u00a0", -1);
	g_autofree char *line = g_strjoinv(" ", pieces);
	char *start = line + strspn(line, "> \t");
	char *colon = strchr(start, ':');
	g_autofree char *key = g_strchomp(g_ascii_strdown(start, colon ? colon - start : -1));

	if (colon)
		return read_pair(reader, key, g_strstrip(colon + 1));
	read_item(&reader->device, key);
	return true;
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
	struct reader reader = { profile, error };
	g_autofree char *decoded = length <= PROFILE_MAX_TEXT ? decode(text, length) : NULL;

	if (length > PROFILE_MAX_TEXT)
		return refuse(&reader, 0, "a profile may have at most %d MiB",
			      PROFILE_MAX_TEXT >> 20);
	if (!decoded)
		return refuse(&reader, 0, "this is no text; give the output of `ibv_devinfo -v`");

	g_auto(GStrv) lines = g_strsplit(decoded, strchr(decoded, '\n') ? "\n" : "\r", -1);

	*profile = *profile_default();
	g_strlcpy(profile->name, "file", sizeof(profile->name));
	profile->identity = (struct profile_identity){ .firmware = "0.0.0", .board_id = "unknown" };
	profile->limits.completion_vectors = MOST_COMPLETION_VECTORS;
	for (char **line = lines; *line; line++) {
		reader.line++;
		if (!read_line(&reader, *line))
			return false;
	}
	if (!end_device(&reader))
		return false;
	if (!reader.device_count)
		return refuse(&reader, 0,
			      "there is no hca_id; give the output of `ibv_devinfo -v`");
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
