#include "ipc/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define MEMBER(name) offsetof(struct placement, name), sizeof((struct placement){}.name)

static const struct {
	const char *name;
	size_t offset;
	size_t size;
} placement_variables[] = {
	{ ENV_FABRIC, MEMBER(fabric) },	  { ENV_FABRIC_DIR, MEMBER(directory) },
	{ ENV_HOST, MEMBER(host) },	  { ENV_OBSERVERS, MEMBER(observers) },
	{ ENV_PTRACER, MEMBER(ptracer) }, { ENV_GUEST_KEY, MEMBER(guest_key) },
};

bool placement_read(struct placement *placement)
{
	memset(placement, 0, sizeof(*placement));
	if (!getenv(ENV_FABRIC_DIR) || !getenv(ENV_HOST) || environment_is_off(environ))
		return false;
	for (size_t i = 0; i < COUNT(placement_variables); i++) {
		const char *value = getenv(placement_variables[i].name) ?: "";

		memcpy((char *)placement + placement_variables[i].offset, value,
		       strnlen(value, placement_variables[i].size - 1));
	}
	return true;
}

void observer_ids_read(uint32_t ids[MAX_OBSERVERS], const char *text)
{
	char *rest = (char *)text;

	for (int i = 0; i < MAX_OBSERVERS; i++)
		ids[i] = strtoul(rest, &rest, 10);
}

static struct setting *add(struct settings *settings, enum setting_kind kind, const char *name,
			   const char *value)
{
	settings->list[settings->count] = (struct setting){ kind, name, value, strlen(value) };
	return &settings->list[settings->count++];
}

void settings_add_placement(struct settings *settings, const struct placement *placement)
{
	for (size_t i = 0; i < COUNT(placement_variables); i++)
		add(settings, SETTING_VALUE, placement_variables[i].name,
		    (const char *)placement + placement_variables[i].offset);
}

void settings_add_library(struct settings *settings, const char *path)
{
	const char *slash = strrchr(path, '/');

	/* LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not. */
	if (slash && strchr(path, ' ')) {
		add(settings, SETTING_LAST_ITEM, "LD_LIBRARY_PATH", path)->length = slash - path;
		path = slash + 1;
	}
	add(settings, SETTING_LAST_ITEM, "LD_PRELOAD", path);
	/* Else a program built with gcc's AddressSanitizer refuses to start. */
	add(settings, SETTING_FIRST_ITEM, "ASAN_OPTIONS", "verify_asan_link_order=0");
}

/*
 * Debian's configuration of Open MPI excludes UCX, and Open MPI takes UCX only for Mellanox's
 * adapters. Asking for UCX by name would break a build that lacks it. So these exclude a component
 * that does not exist, which leaves Open MPI to choose the best of those that it has.
 */
void settings_add_middleware(struct settings *settings)
{
	add(settings, SETTING_DEFAULT, "OMPI_MCA_pml", "^none");
	add(settings, SETTING_DEFAULT, "OMPI_MCA_osc", "^none");
	add(settings, SETTING_DEFAULT, "OMPI_MCA_opal_common_ucx_devices", "any");
	/*
	 * Hosts on the shared network all have the machine's addresses. Open MPI 5's netlink
	 * component takes a peer with the caller's own IPv6 address for unreachable by TCP.
	 */
	add(settings, SETTING_DEFAULT, "OMPI_MCA_reachable", "^netlink");
	/*
	 * Newer UCX makes a fence by reading through a key that only its mlx5 driver sets up. Older
	 * UCX lacks the variable, and would warn of it in each process.
	 */
	add(settings, SETTING_DEFAULT, "UCX_FENCE_MODE", "weak");
	add(settings, SETTING_DEFAULT, "UCX_WARN_UNUSED_ENV_VARS", "n");
}

/* The value in an entry of an environment, if it is that of the variable; else NULL. */
static const char *value_in(const char *entry, const char *name)
{
	while (*name && *entry == *name)
		entry++, name++;
	return !*name && *entry == '=' ? entry + 1 : NULL;
}

bool environment_is_off(char *const *environment)
{
	for (; environment && *environment; environment++) {
		const char *value = value_in(*environment, ENV_OFF);

		if (value)
			return *value && strcmp(value, "0");
	}
	return false;
}

static bool ends_item(char character)
{
	return !character || character == ':' || character == ' ';
}

static const char *find_item(const char *list, const struct setting *setting)
{
	for (const char *at = list; *at; at++)
		if ((at == list || ends_item(at[-1])) &&
		    !strncmp(at, setting->value, setting->length) && ends_item(at[setting->length]))
			return at;
	return NULL;
}

/* An environment while it is built. With no `entries`, it is only measured. */
struct builder {
	char **entries;
	char *text; /* of the new entries */
	size_t count;
	size_t length;
	bool changed;
};

static void put_entry(struct builder *builder, const char *entry)
{
	if (builder->entries)
		builder->entries[builder->count] = (char *)entry;
	builder->count++;
}

static void put_text(struct builder *builder, const char *text, size_t length)
{
	if (builder->entries)
		memcpy(builder->text + builder->length, text, length);
	builder->length += length;
}

/* Adds NAME=FIRST:SECOND. An empty part is left out, and with two such the whole variable is. */
static void put_variable(struct builder *builder, const char *name, const char *first,
			 size_t first_length, const char *second, size_t second_length)
{
	builder->changed = true;
	if (!first_length && !second_length)
		return;
	put_entry(builder, builder->entries ? builder->text + builder->length : NULL);
	put_text(builder, name, strlen(name));
	put_text(builder, "=", 1);
	put_text(builder, first, first_length);
	put_text(builder, ":", first_length && second_length);
	put_text(builder, second, second_length);
	put_text(builder, "", 1);
}

static void put_with(struct builder *builder, const struct setting *setting, const char *old)
{
	if (setting->kind == SETTING_LAST_ITEM)
		put_variable(builder, setting->name, old, strlen(old), setting->value,
			     setting->length);
	else
		put_variable(builder, setting->name, setting->value, setting->length, old,
			     setting->kind == SETTING_FIRST_ITEM ? strlen(old) : 0);
}

static void put_without(struct builder *builder, const struct setting *setting, const char *old)
{
	const char *item = setting->kind == SETTING_VALUE ? old : find_item(old, setting);
	const char *rest = setting->kind == SETTING_VALUE ? "" : item + setting->length;

	rest += *rest != '\0';
	put_variable(builder, setting->name, old, item > old ? item - old - 1 : 0, rest,
		     strlen(rest));
}

static bool is_right(const struct setting *setting, const char *value, bool remove)
{
	if (setting->kind == SETTING_VALUE)
		return !remove && setting->length && !strcmp(value, setting->value);
	if (remove)
		return !find_item(value, setting);
	return setting->kind == SETTING_DEFAULT || find_item(value, setting);
}

/* Returns a bit for the setting that the entry belongs to, or 0. */
static unsigned int put_old_entry(struct builder *builder, const struct settings *settings,
				  const char *entry)
{
	for (unsigned int i = 0; i < settings->count; i++) {
		const struct setting *setting = &settings->list[i];
		const char *value = value_in(entry, setting->name);

		if (!value)
			continue;
		if (is_right(setting, value, settings->remove))
			put_entry(builder, entry);
		else if (settings->remove)
			put_without(builder, setting, value);
		else
			put_with(builder, setting, value);
		return 1U << i;
	}
	put_entry(builder, entry);
	return 0;
}

/* A variable that is there twice is mended twice: getenv() takes the first, the loader the last. */
static struct builder build(struct builder builder, char *const *environment,
			    const struct settings *settings)
{
	unsigned int present = 0;

	for (; environment && *environment; environment++)
		present |= put_old_entry(&builder, settings, *environment);
	for (unsigned int i = 0; i < settings->count && !settings->remove; i++)
		if (!(present & 1U << i) && settings->list[i].length)
			put_with(&builder, &settings->list[i], "");
	put_entry(&builder, NULL);
	return builder;
}

size_t environment_room(char *const *environment, const struct settings *settings)
{
	struct builder measured = build((struct builder){ 0 }, environment, settings);

	return measured.changed ? measured.count * sizeof(char *) + measured.length : 0;
}

char **environment_apply(char *const *environment, const struct settings *settings, void *room)
{
	char **entries = room;
	size_t count = build((struct builder){ 0 }, environment, settings).count;

	build((struct builder){ entries, (char *)(entries + count) }, environment, settings);
	return entries;
}
