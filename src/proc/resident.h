/* A resident is a process of the machine, as /proc shows it. */
#pragma once

#include <glib.h>

#include "ipc/mark.h"
#include "ipc/warden.h"

struct resident {
	pid_t pid;
	pid_t parent;
	char state; /* the letter that ps shows */
	uint64_t start_time;
	bool is_thread; /* but not the main one of its process */
	char command[16];
	uint64_t user_ticks; /* of CPU time outside the kernel */
};

/* Also takes the id of a thread. False if it has gone. */
bool resident_read(struct resident *resident, pid_t pid);
/* The same, with the time of that thread alone. */
bool resident_read_thread(struct resident *resident, pid_t pid, pid_t thread);
/* The main thread, or another if that has called pthread_exit(). 0 if the process has none. */
pid_t resident_living_thread(pid_t pid);
struct process_name resident_name(const struct resident *resident);
bool resident_is_spared(const struct resident *resident, const struct spared *spared);
struct mark resident_mark(const struct resident *resident);
/* Whether it was started with ENV_OFF. */
bool resident_is_switched_off(const struct resident *resident);

/* A file of /proc/PID. NULL if the process has gone, or the file is not for us. `length` may be
 * NULL. */
char *resident_read_file(pid_t pid, const char *name, size_t *length);
/* A member of the text of /proc/PID/status, such as "Tgid"; 0 if it has none, or is NULL. */
uint64_t resident_status_number(const char *status, const char *name, unsigned int base);
/* Whether the process handles or ignores the signal. */
bool resident_takes_signal(pid_t pid, int signal);
/* The whole name of its program; "?" if it has gone. */
char *resident_program(pid_t pid);

/* The numbers that name entries of a directory of /proc, in order, as an array of int. */
GArray *proc_list(const char *format, ...) G_GNUC_PRINTF(1, 2);
/* The inode of this process's PID namespace. */
uint64_t own_pid_namespace(void);
