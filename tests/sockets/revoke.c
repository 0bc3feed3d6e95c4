/* Preloaded into a program under `weft sockets`, so that it can spoil its own receive buffers. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#undef ibv_reg_mr
#define EXPORT __attribute__((visibility("default")))

static struct ibv_mr *newest;

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	__typeof__(&ibv_reg_mr) next = dlsym(RTLD_NEXT, "ibv_reg_mr");

	return newest = next(pd, address, length, access);
}

EXPORT int make_newest_region_read_only(void)
{
	return ibv_rereg_mr(newest, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0);
}
