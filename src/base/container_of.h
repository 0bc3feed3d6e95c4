#pragma once

#include <stddef.h>

/* The struct of `type` whose `member` is at `pointer`. rdma-core's headers may define it too. */
#ifndef container_of
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#endif
