/* Whether weft's preloaded library will get into a program, and be called by it. */
#pragma once

/* NULL if it will. Else what is in the way and how to mend it, to be freed. */
char *reach_obstacle(const char *path);
/*
 * The same for a program that has the library and goes round it. Finding that out reads much of the
 * file, and a launcher in Go does so harmlessly, so it is not for every run.
 */
char *reach_inner_obstacle(const char *path);
/* The same for what will not work in a program that the library does reach. */
char *reach_caveat(const char *path);
