/*
 * Where the user's own code made a call. The return address of a verb is often not that: it may lie
 * in librdmacm, or, in a build without -O, in a copy of one of the headers' inline functions.
 */
#pragma once

#include <stdint.h>

#include "base/inline.h"

/*
 * `site` if that is the user's, which costs a look in a table. Else site_beyond_rdma_core(), so the
 * call must still be on the stack. 0 stays 0.
 */
COLD uintptr_t site_of_user(uintptr_t site);
/* Unwinds the stack to the innermost return address that is the user's; 0 if there is none. */
uintptr_t site_beyond_rdma_core(void);
