/* Fields of management attributes, by libibmad's table of their places. */
#pragma once

#include <infiniband/mad.h>

static inline uint32_t field_get(const void *attribute, enum MAD_FIELDS field)
{
	return mad_get_field((void *)attribute, 0, field);
}

static inline uint64_t field_get64(const void *attribute, enum MAD_FIELDS field)
{
	return mad_get_field64((void *)attribute, 0, field);
}

static inline void field_set(void *attribute, enum MAD_FIELDS field, uint32_t value)
{
	mad_set_field(attribute, 0, field, value);
}

static inline void field_set64(void *attribute, enum MAD_FIELDS field, uint64_t value)
{
	mad_set_field64(attribute, 0, field, value);
}
