/*
 * Placing a payload in a receive that other senders could take too: place_locked() in the library's
 * shortcut_deliver.c, and holder_has_committed() in the daemon's cq_lock.c.
 *
 * A poster holds the CQ's lock, stages its payload, commits, writes it through the mem_fd and
 * shows the entry. The daemon takes the lock at any moment. The receiver reuses the buffer as soon
 * as it has polled the entry; if the push was made void, the engine fills the same receive.
 *
 * Must hold: the receiver finds the payload of the entry that it polled, and no byte lands after.
 */
mtype = { EMPTY, STAGED, FULL, VOID, NOTHING, POSTERS, ENGINES, REUSED };

mtype slot = EMPTY;
mtype buffer = NOTHING;
bool poster_has_lock = true;
bool poisoned;
bool engine_pushed;

inline place() {
	poisoned = false;	/* the seek */
#ifdef NO_LOOK_AT_THE_LOCK_AFTER_SEEKING
	allowed = true;
#else
	allowed = poster_has_lock;
#endif
	d_step { allowed = allowed && !poisoned; buffer = (allowed -> POSTERS : buffer) }
}

proctype poster() {
	bool allowed;

#ifdef PLACING_BEFORE_THE_COMMIT
	place();
	d_step { slot = (slot == EMPTY && allowed -> FULL : slot) }
#else
	atomic {
		if
		:: slot == EMPTY -> slot = STAGED
		:: else -> goto leave
		fi
	}
	place();
	d_step { slot = (slot == STAGED && allowed -> FULL : slot) }
#endif
leave:	skip
}

proctype daemon() {
	mtype word;

	poster_has_lock = false;
	d_step { word = slot; slot = (slot == EMPTY -> VOID : slot) }
	if
	:: word == EMPTY -> buffer = ENGINES; engine_pushed = true
	:: word == STAGED ->
#ifndef NO_HIDING_FROM_THE_POSTER
		d_step { word = slot; slot = (slot == STAGED -> EMPTY : slot) }
#endif
		if
		:: word == STAGED ->
#ifndef NO_POISON
			poisoned = true;
#endif
			buffer = POSTERS;
			slot = FULL
		:: else
		fi
	:: else
	fi
}

proctype receiver() {
	if
	:: slot == FULL -> assert(buffer == POSTERS)
	:: engine_pushed -> assert(buffer == ENGINES)
	fi;
	buffer = REUSED
}

init {
	atomic { run poster(); run daemon(); run receiver() }
	timeout;
	assert(buffer == REUSED)
}
