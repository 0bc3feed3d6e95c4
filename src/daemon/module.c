#include "daemon/module.h"

struct module *first_module;
struct module *last_module;

void module_register(struct module *module)
{
	struct module **place = &first_module;

	for (; *place && (*place)->order <= module->order; place = &(*place)->next)
		module->previous = *place;
	module->next = *place;
	*place = module;
	if (module->next)
		module->next->previous = module;
	else
		last_module = module;
}
