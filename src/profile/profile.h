/* The built-in profiles, and those that are read from a file. ipc/profile.h says what one is. */
#pragma once

#include <glib.h>

#include "ipc/profile.h"

enum {
	PROFILE_MAX_TEXT = 1 << 20 /* bytes in a file */
};

/* `weft`, which has every feature, at the limits of ipc/limits.h. */
const struct profile *profile_default(void);

/* Fills in the built-in profile of that name, in any letter case. False if there is none. */
bool profile_by_name(const char *name, struct profile *profile);

struct profile_error {
	unsigned int line; /* 0 if no one line is to blame */
	char cause[256];
};

/*
 * Reads what `ibv_devinfo -v` prints. The profile has the default's behaviour, the first device's
 * ids, and only the limits and features that every device in the text and weft itself all have.
 */
bool profile_parse(const char *text, size_t length, struct profile *profile,
		   struct profile_error *error);

/* For two that were read from files. */
bool profile_equal(const struct profile *a, const struct profile *b);

/* The name of a host's device, which counts from 0. The caller frees it. */
char *profile_device_name(const struct profile *profile, unsigned int index);

/* The PCI vendor of an adapter that has this vendor_id in verbs. */
uint16_t profile_pci_vendor(uint32_t vendor_id);
/* The name of the kernel driver that its PCI function is bound to. */
const char *profile_pci_driver(const struct profile *profile);
