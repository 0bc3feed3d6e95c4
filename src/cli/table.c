#include "cli/table.h"

#include "cli/command.h"

/* Stands for the format's tabs; no UTF-8 text has it. */
#define SEPARATOR "\xff"

struct table {
	GPtrArray *rows; /* of GStrv */
	unsigned int columns;
	long *widths;
};

static void add_row(struct table *table, char **cells)
{
	for (unsigned int i = 0; cells[i] && i < table->columns; i++) {
		g_autofree char *raw = cells[i];

		cells[i] = printable(raw);
		table->widths[i] = MAX(table->widths[i], g_utf8_strlen(cells[i], -1));
	}
	g_ptr_array_add(table->rows, cells);
}

struct table *table_new(const char *headings)
{
	struct table *table = g_new(struct table, 1);
	char **cells = g_strsplit(headings, "\t", 0);

	table->rows = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
	table->columns = g_strv_length(cells);
	table->widths = g_new0(long, table->columns);
	add_row(table, cells);
	return table;
}

void table_add(struct table *table, const char *format, ...)
{
	g_autofree char *marked = g_strdelimit(g_strdup(format), "\t", SEPARATOR[0]);
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *text = g_strdup_vprintf(marked, arguments);
	va_end(arguments);
	add_row(table, g_strsplit(text, SEPARATOR, table->columns));
}

static void append_row(const struct table *table, char **cells, GString *out)
{
	for (unsigned int i = 0; cells[i]; i++)
		g_string_append_printf(out, "%s%*s", cells[i],
				       (int)(table->widths[i] - g_utf8_strlen(cells[i], -1) + 2),
				       "");
	while (out->str[out->len - 1] == ' ')
		g_string_truncate(out, out->len - 1);
	g_string_append_c(out, '\n');
}

void table_finish(struct table *table, GString *out)
{
	if (table->rows->len > 1) {
		g_string_append_c(out, '\n');
		for (unsigned int i = 0; i < table->rows->len; i++)
			append_row(table, table->rows->pdata[i], out);
	}
	g_ptr_array_unref(table->rows);
	g_free(table->widths);
	g_free(table);
}
