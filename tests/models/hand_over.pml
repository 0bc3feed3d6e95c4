/*
 * Handing a QP between the shortcut and the engine: shortcut*.c and send.c in preload/datapath, and
 * the daemon's shortcut/gate.c, shortcut/tally.c, engine/work.c and engine/turns.c.
 *
 * A poster makes requests: SENDs, which commit in the peer's CQ, and WRITEs, which go through the
 * mem_fd. The daemon opens and closes the gate at any moment, and runs the engine. It has
 * no step that waits for the poster.
 *
 * Must hold: each request takes effect once and in order; nothing of the poster's lands between the
 * closing of the gate and its next opening; and the engine starts each request at the right PSN.
 */
#define REQUESTS 4

byte generation = 1;	/* odd while the gate is open */
bool busy;		/* `ops` is odd */
bool poisoned;		/* the mem_fd's position */
bool locked, slot_void;	/* the peer's CQ */
byte queue[REQUESTS], produced, consumed;
byte tally;

bool closed;		/* for the assertions: the daemon has finished closing */
byte done;

inline take_effect(request) {
	assert(request == done);
	done++
}

#define OPEN (generation == known_generation && known_generation % 2)

active proctype poster() {
	byte request, known_generation;
	bool carried;

	do
	:: request == REQUESTS -> break
	:: else ->
		d_step { known_generation = generation; carried = false }
#ifndef NO_EMPTY_QUEUE_CHECK
		if
		:: consumed != produced -> goto enqueue
		:: else
		fi;
#endif
#ifndef NO_FENCE_AFTER_OPS
		busy = true;
#endif
		if
		:: OPEN ->
			if
			:: poisoned = false;	/* lseek */
				if
#ifndef NO_GATE_CHECK_AFTER_SEEK
				:: !OPEN
#else
				:: false
#endif
				:: else ->
#ifdef NO_FENCE_AFTER_OPS
					busy = true;
#endif
					d_step {	/* write */
						if
						:: !poisoned -> assert(!closed); take_effect(request); carried = true
						:: else
						fi
					}
				fi
			:: d_step { locked = true; slot_void = false }
				if
#ifndef NO_GATE_CHECK_UNDER_LOCK
				:: !OPEN
#else
				:: false
#endif
				:: else ->
					d_step {	/* commit */
						if
						:: !slot_void -> assert(!closed); take_effect(request); carried = true
						:: else
						fi
					}
				fi;
				locked = false
			:: skip	/* any doubt */
			fi
		:: else
		fi;
		busy = false;
		if
		:: carried -> tally++
		:: else ->
enqueue:		queue[produced] = request;
			produced++
		fi;
		request++
	od
}

active proctype daemon() {
	byte psn, seen, visible, retired;

end:	do
	:: generation % 2 && generation < 5 ->
		generation++;
#ifndef NO_POISON
		if
		:: busy -> poisoned = true
		:: else
		fi;
#endif
#ifndef NO_SETTLING
		d_step { slot_void = slot_void || locked; locked = false }
#endif
		d_step { psn = psn + tally - seen; seen = tally; closed = true }
	:: generation % 2 == 0 -> d_step { closed = false; generation++ }
	:: produced != retired || tally != seen ->
#ifdef TALLY_READ_BEFORE_THE_QUEUE
		d_step { psn = psn + tally - seen; seen = tally }
		visible = produced;
#else
		visible = produced;
		d_step { psn = psn + tally - seen; seen = tally }
#endif
		do
		:: retired == visible -> break
		:: else ->
#ifdef RETIRED_BEFORE_DELIVERY
			consumed = retired + 1;
#endif
			d_step { assert(psn == queue[retired]); take_effect(queue[retired]); psn++; retired++ }
		od;
		consumed = retired
	od
}

active proctype judge() {
	timeout;
	assert(done == REQUESTS)
}
