#include "proc/resident.h"

#include <sys/stat.h>

#include "ipc/environment.h"

char *resident_read_file(pid_t pid, const char *name, size_t *length)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
	char *text;

	return g_file_get_contents(path, &text, length, NULL) ? text : NULL;
}

/* `text` is that of a file "stat", or NULL. */
static bool parse_stat(struct resident *resident, pid_t pid, char *text)
{
	enum {
		STATE = 0,
		PARENT = 1,
		USER_TICKS = 11,
		START_TIME = 19,
		EXIT_SIGNAL = 35
	}; /* of the fields after the command */
	char *opening = text ? strchr(text, '(') : NULL;
	char *closing = opening ? strrchr(opening, ')') : NULL;
	g_auto(GStrv) fields = closing ? g_strsplit(closing + 2, " ", EXIT_SIGNAL + 2) : NULL;

	if (!fields || g_strv_length(fields) <= EXIT_SIGNAL)
		return false;
	*resident =
		(struct resident){ pid, g_ascii_strtoll(fields[PARENT], NULL, 10), fields[STATE][0],
				   g_ascii_strtoull(fields[START_TIME], NULL, 10),
				   g_str_equal(fields[EXIT_SIGNAL], "-1") };
	resident->user_ticks = g_ascii_strtoull(fields[USER_TICKS], NULL, 10);
	*closing = '\0';
	g_strlcpy(resident->command, opening + 1, sizeof(resident->command));
	return true;
}

bool resident_read(struct resident *resident, pid_t pid)
{
	g_autofree char *text = resident_read_file(pid, "stat", NULL);

	return parse_stat(resident, pid, text);
}

bool resident_read_thread(struct resident *resident, pid_t pid, pid_t thread)
{
	g_autofree char *name = g_strdup_printf("task/%d/stat", thread);
	g_autofree char *text = resident_read_file(pid, name, NULL);

	return parse_stat(resident, thread, text);
}

pid_t resident_living_thread(pid_t pid)
{
	g_autoptr(GArray) threads = proc_list("/proc/%d/task", pid);
	struct resident thread;

	for (unsigned int i = 0; i < threads->len; i++)
		if (resident_read(&thread, g_array_index(threads, int, i)) &&
		    !strchr("ZX", thread.state))
			return thread.pid;
	return 0;
}

/* The line NSpid has the process's number in each namespace, with its own last. */
struct process_name resident_name(const struct resident *resident)
{
	g_autofree char *status = resident_read_file(resident->pid, "status", NULL);
	char *line = status ? strstr(status, "\nNSpid:\t") : NULL;
	struct process_name name = { resident->start_time, resident->pid };

	if (line) {
		*strchrnul(line + 1, '\n') = '\0';
		name.own_pid = g_ascii_strtoull(strrchr(line, '\t'), NULL, 10);
	}
	return name;
}

uint64_t resident_status_number(const char *status, const char *name, unsigned int base)
{
	g_autofree char *label = g_strconcat("\n", name, ":", NULL);
	const char *line = status ? strstr(status, label) : NULL;

	return line ? g_ascii_strtoull(line + strlen(label), NULL, base) : 0;
}

bool resident_takes_signal(pid_t pid, int signal)
{
	g_autofree char *status = resident_read_file(pid, "status", NULL);
	uint64_t taken = resident_status_number(status, "SigCgt", 16) |
			 resident_status_number(status, "SigIgn", 16);

	return taken >> (signal - 1) & 1;
}

/* Linux keeps 15 bytes of a program's name. The whole is among its first arguments, as a rule. */
char *resident_program(pid_t pid)
{
	enum {
		LONGEST_COMM = 15
	};
	char *command = resident_read_file(pid, "comm", NULL);
	size_t length = 0;

	if (!command)
		return g_strdup("?");

	g_autofree char *words = strlen(g_strchomp(command)) == LONGEST_COMM
					 ? resident_read_file(pid, "cmdline", &length)
					 : NULL;

	for (size_t at = 0; words && at < length; at += strlen(words + at) + 1) {
		g_autofree char *name = g_path_get_basename(words + at);

		if (g_str_has_prefix(name, command)) {
			g_free(command);
			return g_steal_pointer(&name);
		}
	}
	return command;
}

bool resident_is_spared(const struct resident *resident, const struct spared *spared)
{
	for (unsigned int i = 0; i < spared->count; i++)
		if (spared->names[i].start_time == resident->start_time &&
		    spared->names[i].own_pid == resident_name(resident).own_pid)
			return true;
	return false;
}

struct mark resident_mark(const struct resident *resident)
{
	static const char label[] = "\nMax file locks";
	g_autofree char *limits = resident_read_file(resident->pid, "limits", NULL);
	const char *line = limits ? strstr(limits, label) : NULL;

	return mark_decode(line ? g_ascii_strtoull(line + strlen(label), NULL, 10) : 0);
}

bool resident_is_switched_off(const struct resident *resident)
{
	size_t length;
	g_autofree char *text = resident_read_file(resident->pid, "environ", &length);

	for (size_t at = 0; text && at < length; at += strlen(text + at) + 1)
		if (environment_is_off((char *[]){ text + at, NULL }))
			return true;
	return false;
}

GArray *proc_list(const char *format, ...)
{
	GArray *numbers = g_array_new(false, false, sizeof(int));
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *path = g_strdup_vprintf(format, arguments);
	va_end(arguments);

	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);

	for (const char *name; directory && (name = g_dir_read_name(directory));) {
		int number = g_ascii_strtoll(name, NULL, 10);

		if (g_ascii_isdigit(name[0]))
			g_array_append_val(numbers, number);
	}
	return numbers;
}

uint64_t own_pid_namespace(void)
{
	struct stat status;

	return stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
}
