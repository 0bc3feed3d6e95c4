/*
 * The log of the gates that a UD or XRC QP has turned to: struct gate_table in ipc/qp.h, and
 * each_used() in the daemon's shortcut/gate.c.
 *
 * The poster sends through any gates, in any order. The daemon harvests when it likes.
 *
 * Must hold: a harvest finds all that was carried before it began.
 */
#define GATES 3
#define LOG_SIZE 3
#define MESSAGES 4
#define ENTRY(n) entries[(n) % LOG_SIZE]

byte entries[LOG_SIZE], logged = LOG_SIZE;
bool unharvested[GATES];

bool due[GATES];	/* for the assertion */

active proctype poster() {
	byte recent = GATES, gate, sent;

	do
	:: sent == MESSAGES -> break
	:: else ->
		if
		:: gate = 0
		:: gate = 1
		:: gate = 2
		fi;
		if
		:: gate != recent ->
			ENTRY(logged) = gate;
			logged++;
			recent = gate
		:: else
		fi;
		d_step { unharvested[gate] = true; sent++ }
	od
}

inline harvest(which) {
	d_step { unharvested[which] = false; due[which] = false }
}

active proctype daemon() {
	byte seen = LOG_SIZE, first, i, turns;

	do
	:: turns == 2 -> break
	:: else ->
		d_step { due[0] = unharvested[0]; due[1] = unharvested[1]; due[2] = unharvested[2] }
#ifdef NO_RETURN_TO_THE_LAST_GATE
		d_step { first = seen; seen = logged; i = first }
#else
		d_step { first = seen - 1; seen = logged; i = first }
#endif
		do
		:: i < seen && seen - first < LOG_SIZE -> harvest(ENTRY(i)); i++
		:: else -> break
		od;
		if
#ifdef NO_SECOND_LOOK_AT_THE_COUNT
		:: seen - first < LOG_SIZE
#else
		:: logged - first < LOG_SIZE
#endif
		:: else -> harvest(0); harvest(1); harvest(2)
		fi;
		d_step { assert(!due[0] && !due[1] && !due[2]); turns++; first = 0; i = 0 }
	od
}
