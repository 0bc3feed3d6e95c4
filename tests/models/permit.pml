/*
 * Copies through an alias and by pid: by_alias.h and by_pid.c in preload/datapath, and the daemon's
 * memory/permits.c. To the other models, taking a permit is a seek, and voiding it is a poisoning.
 *
 * A poster copies two words at a time, and may be preempted or stopped wherever the kernel allows.
 * The daemon revokes another key, and then the poster's.
 *
 * Must hold: no word lands once the key has been revoked, and the daemon gets there even if the
 * poster stays stopped for ever.
 */
mtype = { FREE, ALIAS, PID };

bool key = true;
mtype permit = FREE;
bool voided;
bool spoiled;		/* the iovec's first address */
bool in_sequence;	/* the kernel will end it if the thread loses its CPU */
bool is_stopped;
bool revoked;		/* for the assertions: the reply has been sent */

inline lose_cpu() {
	in_sequence = false
}

/* Between any two steps in user mode. */
inline may_stop() {
	if
	:: d_step { lose_cpu(); is_stopped = true }
		if
		:: is_stopped = false
		:: goto end_stopped
		fi
	:: skip
	fi
}

inline copy_in_sequence() {
	may_stop();
#ifdef NOT_RESTARTABLE
	assert(!revoked)
#else
	assert(!in_sequence || !revoked)
#endif
}

active proctype poster() {
	byte copies;
	bool allowed;

	do
	:: copies == 2 -> break
	:: copies < 2 ->
#ifdef KEY_CHECKED_BEFORE_THE_PERMIT
		allowed = key;
		d_step { permit = ALIAS; voided = false }
#else
		d_step { permit = ALIAS; voided = false }
		allowed = key;
#endif
		may_stop();
		in_sequence = true;
		if
#ifndef NO_GUARD
		:: !allowed || voided
#else
		:: !allowed
#endif
		:: else -> copy_in_sequence(); copy_in_sequence()
		fi;
		d_step { in_sequence = false; permit = FREE; voided = false; copies++ }
	:: copies < 2 ->
		d_step { permit = PID; voided = false }
		may_stop();
		spoiled = false;
#ifndef NO_CHECK_OF_THE_PERMIT
		allowed = !voided;
#else
		allowed = true;
#endif
		allowed = allowed && key;
		may_stop();
		/* The kernel reads the iovec, and the thread cannot stop until the call is over. */
		if
		:: allowed && !spoiled -> assert(!revoked); assert(!revoked)
		:: else
		fi;
		may_stop();
		d_step { permit = FREE; voided = false; copies++ }
	od;
end_stopped:
	skip
}

inline void_permit() {
	d_step { seen = (voided -> FREE : permit); voided = voided || permit != FREE }
	if
	:: seen == ALIAS ->
		if
		:: !voided
#ifndef NO_VISIT_TO_THE_CPU
		:: lose_cpu()
#else
		:: skip
#endif
		fi
	:: seen == PID ->
#ifndef NO_SPOILING
		spoiled = true;
#endif
#ifndef NO_WAIT_FOR_THE_CALL
		!voided || is_stopped
#else
		skip
#endif
	:: else
	fi
}

active proctype daemon() {
	mtype seen;

	if
	:: void_permit()
	:: skip
	fi;
	key = false;
	void_permit();
	revoked = true
}
