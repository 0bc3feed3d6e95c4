/* What weft uses that GLib 2.66 lacks. The build takes this header only for a GLib before 2.70. */
#pragma once
#pragma GCC system_header

#include_next <glib.h>

#if !GLIB_CHECK_VERSION(2, 68, 0)
#include <string.h>

static inline void *g_memdup2(const void *data, size_t size)
{
	return data && size ? memcpy(g_malloc(size), data, size) : NULL;
}

/* Only for a `find` that is not empty. */
static inline guint g_string_replace(GString *text, const char *find, const char *replacement,
				     guint limit)
{
	g_auto(GStrv) parts = g_strsplit(text->str, find, limit ? (int)limit + 1 : 0);
	g_autofree char *joined = g_strjoinv(replacement, parts);

	g_string_assign(text, joined);
	return *parts ? g_strv_length(parts) - 1 : 0;
}

typedef GPtrArray GStrvBuilder;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GStrvBuilder, g_ptr_array_unref)

static inline GStrvBuilder *g_strv_builder_new(void)
{
	return g_ptr_array_new_with_free_func(g_free);
}

static inline void g_strv_builder_add(GStrvBuilder *builder, const char *word)
{
	g_ptr_array_add(builder, g_strdup(word));
}

static inline GStrv g_strv_builder_end(GStrvBuilder *builder)
{
	g_ptr_array_add(builder, NULL);
	return (GStrv)g_ptr_array_steal(builder, NULL);
}
#endif

static inline void g_strv_builder_addv(GStrvBuilder *builder, const char **words)
{
	while (*words)
		g_strv_builder_add(builder, *words++);
}

#define g_strv_builder_add_many(builder, ...)                                                      \
	g_strv_builder_addv(builder, (const char *[]){ __VA_ARGS__ })
