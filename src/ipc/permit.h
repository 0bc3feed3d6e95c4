/*
 * A poster has two ways into a peer's memory besides the mem_fd: its own mapping of memory that the
 * peer shares, which is an *alias*, and process_vm_writev(), which goes *by pid*. A thread holds a
 * *permit* in its process's page for each such copy.
 *
 * A permit is to these ways what the file position is to a mem_fd. The poster takes one, then
 * checks the key and the gate, and then copies. The daemon clears the key or closes the gate, and
 * then *voids* every permit for that peer. docs/internals/revocation.md has the whole argument.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
	PERMITS = 32,	   /* with all of them taken, a thread uses the mem_fd */
	PERMIT_PARTS = 32, /* the places in the peer that one call by pid can write to */
};

enum way {
	WAY_ALIAS = 1 << 0,
	WAY_PID = 1 << 1,
};

#define PERMIT_VOID (UINT64_C(1) << 31)
/* Added to an address, it gives one that no process has. A store of it changes only one byte. */
#define PERMIT_NO_ADDRESS (UINT64_C(0xff) << 48)

struct permits {
	/*
	 * 0 if free. From the top bit: the peer's id (32 bits), PERMIT_VOID, enum way (7), and
	 * where the copy runs (24): its CPU for an alias, and its thread's id otherwise.
	 */
	struct {
		_Alignas(64) _Atomic uint64_t word;
	} held[PERMITS];
	/* The remote iovec of process_vm_writev(), which the kernel reads as the call begins. */
	struct iovec parts[PERMITS][PERMIT_PARTS];
};

static inline uint64_t permit_word(uint32_t peer, enum way way, uint32_t where)
{
	return (uint64_t)peer << 32 | (uint32_t)way << 24 | where;
}

static inline uint32_t permit_peer(uint64_t word)
{
	return word >> 32;
}

static inline enum way permit_way(uint64_t word)
{
	return (word >> 24) & 0x7f;
}

static inline uint32_t permit_where(uint64_t word)
{
	return word & 0xffffff;
}
