/* Source lines, from the debugging information of programs on disk. */
#pragma once

#include <elfutils/libdwfl.h>
#include <jansson.h>

/*
 * A *frame* is an object with these members:
 *
 *	function	demangled; absent if it is not known
 *	place		"client.c:88", or failing that "f() in client+0x12", or "client+0x12"
 *	text		both, for a line of a stack
 *	users		false in the code of rdma-core, of weft's library and of the system
 */

/* Appends the frames at an instruction, innermost first: more than one where calls are inlined. */
void source_add_frames(json_t *frames, Dwfl_Module *module, Dwarf_Addr address);
/*
 * A new array of the frames of some sites, which have a "file" and an "offset" in that. Each is a
 * return address, unless its "exact" is true.
 */
json_t *source_stack(const json_t *sites);
/*
 * The place of the first frame that is the user's and has a line, else of the first that is the
 * user's, else of the first. "" if there is none.
 */
const char *source_users_place(const json_t *frames);

/* Rewrites each of an entry's "sites" in its text as its place. */
void source_resolve(json_t *entry);
