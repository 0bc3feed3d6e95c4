/* The fields of a completion that the specification leaves undefined, and `vendor_err`. */
#pragma once

#include "ipc/profile.h"

/* Gives the program's `wc` what the profile's adapter would, of a completion with every field set.
 */
void completion_present(const struct profile_behaviour *behaviour, const struct ibv_wc *whole,
			struct ibv_wc *wc);
