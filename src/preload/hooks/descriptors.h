/* What the hooks on descriptors tell later layers. */
#pragma once

/* If set, is called before the program gives a descriptor an owner or O_ASYNC. */
extern void (*before_sigio)(int fd);
