/* Whether the dynamic loader will put a preloaded library into a program. */
#pragma once

/* NULL if it will. Else what is in the way and how to mend it, to be freed. */
char *reach_obstacle(const char *path);
