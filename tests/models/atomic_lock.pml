/*
 * Atomics on one word: shortcut_atomic() in preload/datapath/shortcut_memory.c, and the daemon's
 * access_atomic() and atomic_lock_take().
 *
 * Two posters add to the word through their mem_fds, under a lock that the daemon takes from
 * them without waiting. A poster that fails leaves its addition to the daemon.
 *
 * Must hold: each addition happens once, and returns the value that it replaced.
 */
#define ADDITIONS 2
#define DAEMON 2
#define NOBODY 3

byte word;
byte holder = NOBODY;
bool poisoned[2];
byte queued;

active [2] proctype poster() {
	byte count, original;
	bool added;

	do
	:: count == ADDITIONS -> break
	:: else ->
		d_step { count++; added = false }
		if
		:: d_step { holder == NOBODY -> holder = _pid }
			original = word;
			poisoned[_pid] = false;	/* lseek */
			if
#ifndef NO_LOCK_CHECK_AFTER_SEEK
			:: holder != _pid
#else
			:: false
#endif
			:: else ->
				d_step {	/* write */
					if
					:: !poisoned[_pid] -> assert(word == original); word = original + 1; added = true
					:: else
					fi
				}
			fi;
#ifdef PLAIN_STORE_TO_UNLOCK
			holder = NOBODY
#else
			d_step { holder = (holder == _pid -> NOBODY : holder) }
#endif
		:: holder != NOBODY
		fi;
		queued = queued + !added
	od
}

active proctype daemon() {
	byte victim, original;

end:	do
	:: d_step { queued -> queued--; victim = holder; holder = DAEMON }
#ifndef NO_POISON
		if
		:: victim != NOBODY -> poisoned[victim] = true
		:: else
		fi;
#endif
		original = word;
		d_step { assert(word == original); word = original + 1 }
		holder = NOBODY
	od
}

active proctype judge() {
	timeout;
	assert(word == 2 * ADDITIONS)
}
