#include "daemon/sysfs/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* In the fabric's directory. A file or link is made under this name, and then moved into place. */
#define SCRATCH "next-attribute"

struct entry {
	unsigned int pass; /* that last put it */
	size_t size;
	char content[]; /* of a file, or a link's target */
};

struct host_tree *files_new(const struct host *host)
{
	struct host_tree *tree = g_new0(struct host_tree, 1);

	tree->top = g_strconcat(FABRIC_TREES "/", host->name, NULL);
	tree->entries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	return tree;
}

void files_free(struct host_tree *tree)
{
	g_hash_table_unref(tree->entries);
	g_free(tree->top);
	g_free(tree);
}

/* These make an entry, and return false with errno set if they cannot. */
typedef bool maker(const char *path, const void *content, size_t size);

static bool make_directory(const char *path, const void *content, size_t size)
{
	return !g_mkdir_with_parents(path, 0755);
}

static bool make_file(const char *path, const void *content, size_t size)
{
	int fd = open(SCRATCH, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);

	if (fd < 0)
		return false;
	errno = ENOSPC; /* what a short write means */

	bool written = write(fd, content, size) == (ssize_t)size;

	close(fd);
	return written && !rename(SCRATCH, path);
}

static bool make_link(const char *path, const void *target, size_t size)
{
	return !symlink(target, SCRATCH) && !rename(SCRATCH, path);
}

static void put_entry(struct host_tree *tree, const char *path, maker *make, const void *content,
		      size_t size)
{
	struct entry *entry = g_hash_table_lookup(tree->entries, path);

	if (!entry || entry->size != size || memcmp(entry->content, content, size)) {
		g_autofree char *real = g_strconcat(tree->top, path, NULL);

		if (!make(real, content, size)) {
			tree->error = tree->error ?: -errno;
			tree->complete = false;
			unlink(SCRATCH);
			return;
		}
		entry = g_malloc(sizeof(*entry) + size);
		entry->size = size;
		memcpy(entry->content, content, size);
		g_hash_table_replace(tree->entries, g_strdup(path), entry);
	}
	entry->pass = tree->pass;
}

/* Those above it count as put too, so that no sweep takes them. */
static void put_directory(struct host_tree *tree, const char *path)
{
	const struct entry *entry = g_hash_table_lookup(tree->entries, path);

	if (entry && entry->pass == tree->pass)
		return;

	g_autofree char *parent = g_path_get_dirname(path);

	if (parent[1])
		put_directory(tree, parent);
	put_entry(tree, path, make_directory, "", 0);
}

static G_GNUC_PRINTF(3, 0) struct place
	enter_from(struct host_tree *tree, const char *start, const char *format, va_list arguments)
{
	struct place place = { .tree = tree };
	g_autofree char *rest = g_strdup_vprintf(format, arguments);

	g_snprintf(place.path, sizeof(place.path), "%s%s%s", start, *start ? "/" : "", rest);
	put_directory(tree, place.path);
	return place;
}

struct place enter(const struct host *host, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	struct place place = enter_from(host->tree, "", format, arguments);
	va_end(arguments);
	return place;
}

struct place enter_below(const struct place *above, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	struct place place = enter_from(above->tree, above->path, format, arguments);
	va_end(arguments);
	return place;
}

void put_bytes(const struct place *place, const char *name, const void *bytes, size_t size)
{
	g_autofree char *path = g_strconcat(place->path, "/", name, NULL);

	put_entry(place->tree, path, make_file, bytes, size);
}

void put(const struct place *place, const char *name, const char *format, ...)
{
	g_autoptr(GString) text = g_string_new(NULL);
	va_list arguments;

	va_start(arguments, format);
	g_string_vprintf(text, format, arguments);
	va_end(arguments);
	g_string_append_c(text, '\n');
	put_bytes(place, name, text->str, text->len);
}

void put_groups(const struct place *place, const char *name, const void *bytes, size_t size)
{
	g_autoptr(GString) text = g_string_new(NULL);

	for (size_t i = 0; i < size; i++)
		g_string_append_printf(text, "%s%02x", i && i % 2 == 0 ? ":" : "",
				       ((const uint8_t *)bytes)[i]);
	put(place, name, "%s", text->str);
}

void put_link(const struct place *place, const char *name, const char *target)
{
	g_autofree char *path = g_strconcat(place->path, "/", name, NULL);

	put_entry(place->tree, path, make_link, target, strlen(target) + 1);
}

/* It climbs to the nearest directory that holds the target, so it ends with the target's name. */
void put_link_within(const struct place *place, const char *name, const char *path)
{
	g_autofree char *from = g_strconcat(place->path, "/", NULL);
	g_autoptr(GString) target = g_string_new(NULL);
	size_t shared = 0;

	for (size_t i = 0; from[i] && from[i] == path[i]; i++)
		if (from[i] == '/')
			shared = i + 1;
	for (const char *rest = from + shared; *rest; rest++)
		if (*rest == '/')
			g_string_append(target, "../");
	put_link(place, name, g_string_append(target, path + shared)->str);
}

bool place_has(const struct place *place, const char *name)
{
	g_autofree char *path = g_strconcat(place->path, "/", name, NULL);
	const struct entry *entry = g_hash_table_lookup(place->tree->entries, path);

	return entry && entry->pass == place->tree->pass;
}

void files_begin_pass(struct host_tree *tree)
{
	tree->pass++;
}

/* So that what is in a directory comes before the directory. */
static int backwards(const void *a, const void *b)
{
	return strcmp(b, a);
}

void files_sweep(struct host_tree *tree, const char *prefix)
{
	g_autoptr(GList) stale = NULL;
	GHashTableIter entries;
	void *path, *entry;

	g_hash_table_iter_init(&entries, tree->entries);
	while (g_hash_table_iter_next(&entries, &path, &entry))
		if (((struct entry *)entry)->pass != tree->pass && g_str_has_prefix(path, prefix))
			stale = g_list_prepend(stale, path);
	stale = g_list_sort(stale, backwards);
	for (GList *link = stale; link; link = link->next) {
		g_autofree char *real = g_strconcat(tree->top, link->data, NULL);

		if (!remove(real))
			g_hash_table_remove(tree->entries, link->data);
	}
}
