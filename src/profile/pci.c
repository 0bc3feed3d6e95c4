/* What an adapter is on PCI, which `ibv_devinfo` does not print. */
#include "profile/profile.h"

uint16_t profile_pci_vendor(uint32_t vendor_id)
{
	/* Soft-RoCE has all ones, which on PCI means an empty slot. Red Hat's is for virtual
	 * devices. */
	if ((vendor_id & UINT16_MAX) == UINT16_MAX)
		return 0x1b36;
	/* Most drivers give verbs their PCI id. Mellanox's give the company's OUI. */
	return vendor_id == 0x02c9 ? 0x15b3 : vendor_id & UINT16_MAX;
}

const char *profile_pci_driver(const struct profile *profile)
{
	static const struct {
		const char *devices; /* how the kernel's names for them begin */
		const char *driver;
	} known[] = {
		{ "mlx5", "mlx5_core" }, { "mlx4", "mlx4_core" }, { "bnxt_re", "bnxt_en" },
		{ "irdma", "ice" },	 { "qedr", "qede" },	  { "cxgb4", "cxgb4" },
		{ "efa", "efa" },	 { "hfi1", "hfi1" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
		if (g_str_has_prefix(profile->identity.device_prefix, known[i].devices))
			return known[i].driver;
	return "weft";
}
