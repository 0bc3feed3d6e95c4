/* Text in aligned columns. Cells are made printable(). */
#pragma once

#include <glib.h>

struct table;

/* Tabs part the cells, here and in a row's format; a tab in an argument stays in its cell. */
struct table *table_new(const char *headings);
void table_add(struct table *table, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Frees the table. If it has rows, appends a blank line and the table to `out`. */
void table_finish(struct table *table, GString *out);
