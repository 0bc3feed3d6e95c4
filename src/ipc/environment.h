/*
 * weft's part of a program's environment. `weft run` puts it there, and the library puts it back
 * each time that a process starts another program.
 *
 * Nothing here allocates, takes a lock or writes outside its arguments, so it is safe after vfork()
 * and in a signal handler.
 */
#pragma once

#include "ipc/message.h"

/* Set by the user, to start a program outside the fabric. */
#define ENV_OFF "WEFT_OFF"

/* Where a process runs, as the ENV_ variables say. One that is not set is empty here. */
struct placement {
	char fabric[64];
	char directory[FABRIC_PATH_SIZE];
	char host[HOST_NAME_SIZE];
	char observers[MAX_OBSERVERS * sizeof("4294967295")];
	char guest_key[GUEST_KEY_SIZE];
	char ptracer[sizeof("4294967295")];
};

enum setting_kind {
	SETTING_VALUE,	    /* the variable has this value; with an empty one, it is not set */
	SETTING_DEFAULT,    /* the same, unless it has another */
	SETTING_FIRST_ITEM, /* it is a list that has this item, at the front if it must be added */
	SETTING_LAST_ITEM,
};

struct setting {
	enum setting_kind kind;
	const char *name;
	const char *value; /* need not end with a NUL */
	size_t length;
};

/* What an environment is to hold. It points into the arguments of the functions that fill it. */
struct settings {
	bool remove; /* the environment is to hold none of it instead */
	unsigned int count;
	struct setting list[24];
};

/* Reads this process's environment. False, and all is empty, unless that names a host. */
bool placement_read(struct placement *placement);
/* Reads a value of ENV_OBSERVERS. The ids that it lacks are 0. */
void observer_ids_read(uint32_t ids[MAX_OBSERVERS], const char *text);

void settings_add_placement(struct settings *settings, const struct placement *placement);
/* What has the dynamic loader preload the library at this absolute path. */
void settings_add_library(struct settings *settings, const char *path);
/* What has MPI libraries use the fabric. */
void settings_add_middleware(struct settings *settings);

/* Whether the environment, which may be NULL, has ENV_OFF with a value other than "" or "0". */
bool environment_is_off(char *const *environment);
/* How many bytes environment_apply() needs; 0 if the environment is right as it is. */
size_t environment_room(char *const *environment, const struct settings *settings);
/* Builds the new environment in `room`. It shares the unchanged strings with the old one. */
char **environment_apply(char *const *environment, const struct settings *settings, void *room);

/*
 * Exported by the library. A process that has set the variables of another placement calls it, and
 * the programs that it starts from then on are placed there. The process itself stays where it is.
 */
void weft_adopt_environment(void);
