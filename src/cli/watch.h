/* What `weft watch` and `weft sockets` share: both use libweft-watch, on any RDMA device. */
#pragma once

/* The milliseconds of a --timeout such as 300ms or 2s. */
unsigned watch_parse_timeout(const char *text);

/*
 * Starts this command again under `weft run`, unless it has a device already, weft's or a real one.
 */
void watch_ensure_device(void);
