/*
 * The end of a leased key: lease_deregister() in preload/objects/leases.c, write_by_mem_fd() in
 * preload/datapath, and adopt() in the daemon's objects/lease.c.
 *
 * Must hold: once the owner's call has returned, neither a poster nor the engine writes by the key.
 */
mtype = { LIVE, CHANGING, DAEMONS };

mtype state = LIVE;
bool key = true;
byte visitors;
bool poisoned;
bool adopted;		/* the daemon's own copy of the grant */
bool asked;		/* the owner waits for the daemon */
bool returned;

active proctype poster() {
	bool allowed;

	poisoned = false;	/* lseek */
#ifdef VISITS_AFTER_THE_CHECK
	allowed = key;
	visitors++;
#else
	visitors++;
	allowed = key;
#endif
	assert(!allowed || poisoned || !returned);	/* write */
	visitors--
}

active proctype owner() {
	if
#ifndef NO_RACE_FOR_THE_STATE
	:: d_step { state == LIVE -> state = CHANGING }
#else
	:: state == LIVE -> state = CHANGING
#endif
		key = false;
#ifndef NO_LOOK_FOR_VISITORS
		asked = (visitors > 0)
#endif
	:: state == DAEMONS -> asked = true
	fi;
	!asked;
	returned = true
}

active proctype daemon() {
end:	do
	:: d_step { state == LIVE -> state = DAEMONS; adopted = true }
	:: adopted -> assert(!returned)	/* the engine writes */
	:: asked ->
		d_step { key = false; adopted = false }
		poisoned = true;
		asked = false
	od
}
