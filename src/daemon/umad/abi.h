/* Linux's declarations for the umad device. libibumad's header has its own struct ib_user_mad. */
#pragma once

#include <sys/ioctl.h>

#define ib_user_mad kernel_user_mad
#include <rdma/ib_user_mad.h>
#undef ib_user_mad
