/* The input is a --profile file. One that is accepted gives nothing that weft cannot do. */
#include "input.h"
#include "profile/profile.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	const struct profile *most = profile_default();
	struct profile_limits limits = most->limits;
	struct profile_error error;
	struct profile profile;

	if (!profile_parse((const char *)bytes, size, &profile, &error)) {
		require(error.cause[0] && g_str_is_ascii(error.cause));
		return 0;
	}
	limits.completion_vectors = INT32_MAX;
	for (size_t at = 0; at < sizeof(limits); at += sizeof(uint64_t))
		require(G_STRUCT_MEMBER(uint64_t, &profile.limits, at) <=
			G_STRUCT_MEMBER(uint64_t, &limits, at));
	require(!(profile.features.flags & ~most->features.flags));
	require(profile.limits.qp && profile.limits.sge && profile.limits.completion_vectors);

	g_autofree char *first = profile_device_name(&profile, 0);
	g_autofree char *second = profile_device_name(&profile, 1);

	require(!g_str_equal(first, second) && g_ascii_isalnum(*first) && g_ascii_isalnum(*second));
	require(!strchr(first, '/') && !strchr(second, '/'));
	return 0;
}
