/* What other modules may ask of the adapters, and what a fault can do to them. */
#pragma once

#include "daemon/model/fabric.h"

/* A module's answer to watches_fast_calls may have changed. Safe inside any hook. */
void adapters_review_fast_calls(struct fabric *fabric);

/* Whether a CQ of that QP holds an entry. False if the device has no such QP. */
bool adapter_qp_has_unpolled_entries(const struct device *device, uint32_t qpn);
/* Whether that QP has READs or atomics yet to answer. */
bool adapter_qp_owes_responses(const struct device *device, uint32_t qpn);

/* The numbers of the device's QPs or CQs, as uint32_t. */
GArray *adapter_list_qps(const struct device *device);
GArray *adapter_list_cqs(const struct device *device);
/* The entries of the port's GID table that QPs and address handles use, as a bit for each. */
uint32_t adapter_held_gids(const struct port *port);
/*
 * These strike the one numbered, or with 0 all of the device's, and return how many they did.
 * Unless `only` is NULL, QPs on other ports are spared.
 */
unsigned int adapter_fail_qps(struct device *device, const struct port *only, uint32_t qpn);
unsigned int adapter_overrun_cqs(struct device *device, uint32_t number);
/* Each open context gets DEVICE_FATAL and fails from then on. Returns how many there were. */
unsigned int adapter_fail_device(struct device *device);
