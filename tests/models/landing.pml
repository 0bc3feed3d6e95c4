/*
 * Landing deferred payloads: ipc/landing.h, deferred.c and shortcut_deliver.c in preload/datapath,
 * and the daemon's shortcut/landing.c and memory/shadow.c.
 *
 * Every receive has the same buffer of one word. A sender makes SENDs, WRITEs and READs, one after
 * another; request N stores N. The consumer polls when it likes, and may be stopped for good in the
 * middle of a copy. The daemon's tick may close deferral at any moment.
 *
 * Must hold: a READ sees the last value that was acknowledged; a poll returns only once its payload
 * or a later one is there; and in the end the buffer holds the last value.
 */
#define REQUESTS 3

mtype = { CLOSED, OPEN, CLOSING, NOWHERE, AT, BEFORE };
mtype = { NEED_DEFERRAL, NEED_LANDING, ENGINE_WRITE, ENGINE_READ, SYNC };

chan calls = [0] of { mtype, byte };
chan replies[2] = [0] of { byte };

byte buffer;
mtype deferral = CLOSED;	/* with `openings`, one word */
byte openings;
bool cq_listed, sender_has_lock;
byte payload[REQUESTS];
bool deferred[REQUESTS];
byte tail, head;
mtype copier = NOWHERE;		/* with `copier_position`, one word */
byte copier_position;
bool daemon_lands;

bool overtaken;			/* the daemon's */
byte shadow;

byte acknowledged;		/* for the assertions */

inline call(who, need, argument) {
	calls ! need, argument;
	replies[who] ? answer
}

/* Sets `answer` if the mem_fd may be used. */
inline await_landing() {
#ifdef NO_LANDING_BEFORE_THE_HANDLE_IS_USED
	answer = true
#else
	if
	:: deferral == CLOSED -> answer = true
	:: else -> call(0, NEED_LANDING, 0)
	fi
#endif
}

proctype sender() {
	byte number = 1, answer, listed;

	do
	:: number > REQUESTS -> break
	:: number <= REQUESTS ->	/* a SEND that is deferred; if it cannot be, it is tried again */
		if
		:: deferral != OPEN -> call(0, NEED_DEFERRAL, 0)
		:: else
		fi;
		d_step { listed = (deferral == OPEN -> openings : 0) }
		cq_listed = true;
		sender_has_lock = true;
#ifdef NO_LOOK_UNDER_THE_LOCK
		answer = listed != 0;
#else
		answer = deferral == OPEN && listed == openings;
#endif
		d_step {
			if
			:: answer && sender_has_lock ->
				payload[tail] = number; deferred[tail] = true; tail++;
				acknowledged = number
			:: else
			fi;
			number++; sender_has_lock = false; listed = 0; answer = 0
		}
	:: number <= REQUESTS ->	/* a WRITE, or a SEND that is placed */
		await_landing();
		if
		:: answer -> buffer = number
		:: else -> call(0, ENGINE_WRITE, number)
		fi;
		d_step { acknowledged = number; number++; answer = 0 }
	:: number <= REQUESTS ->	/* a READ */
		if
		:: await_landing()
		:: answer = false	/* its gate is closed */
		fi;
		if
		:: answer -> answer = buffer
		:: else -> call(0, ENGINE_READ, 0)
		fi;
		d_step { assert(answer == acknowledged); number++; answer = 0 }
	od
}

/* Sets `clear` if the daemon is keeping out. */
inline announce(kind, at) {
#ifdef NO_FENCE_AFTER_ANNOUNCING
	clear = !daemon_lands;
#endif
	d_step { copier = kind; copier_position = at }
#ifndef NO_FENCE_AFTER_ANNOUNCING
	clear = !daemon_lands
#endif
}

proctype consumer() {
	byte position, answer;
	bool clear, copies;

end:	do
	:: position < tail ->
		if
		:: deferred[position] ->
			announce(AT, position);
			if
			:: clear ->
#ifdef NO_SECOND_LOOK_AT_THE_FLAG
				copies = true;
#else
				copies = deferred[position];
#endif
				if
				:: goto stopped
				:: buffer = (copies -> payload[position] : buffer)
				fi;
				announce(BEFORE, position + 1)
			:: else -> d_step { copier = BEFORE }
			fi;
			if
			:: !clear -> call(1, SYNC, 0)
			:: clear -> head = position	/* it frees a long payload's room at once */
			:: clear
			fi
		:: else
		fi;
		d_step { assert(buffer >= payload[position]); position++; clear = 0; copies = 0 }
		if
		:: head = position; d_step { copier = NOWHERE; copier_position = 0 }
		:: skip		/* the same poll takes another entry */
		fi
	od;
stopped:
	skip
}

inline store(value) {
	buffer = value;
	shadow = (overtaken -> value : 0)
}

inline close_deferral(consumer_waits) {
	if
	:: deferral == OPEN ->
		deferral = CLOSING;
		d_step { answer = cq_listed; cq_listed = false }
		if
		:: answer ->
#ifndef NO_TAKING_OF_THE_LOCK
			sender_has_lock = false;
#endif
			last = tail;
			daemon_lands = true;
			d_step { kind = copier; from = copier_position }
#ifdef NO_SKIPPING_OF_WHAT_WAS_COPIED
			position = head;
#else
			position = (kind != NOWHERE && from >= head -> from : head);
#endif
			do
			:: position >= last -> break
			:: position < last ->
				if
				:: deferred[position] ->
#ifndef NO_OVERTAKING
					overtaken = overtaken || (kind == AT && from == position && !consumer_waits);
#endif
					store(payload[position]);
					deferred[position] = false
				:: else
				fi;
				position++
			od;
			daemon_lands = overtaken
		:: else
		fi;
		d_step { deferral = (overtaken -> CLOSING : CLOSED); kind = 0; from = 0; last = 0; position = 0 }
	:: else
	fi
}

proctype daemon() {
	byte argument, answer, from, last, position;
	mtype need, kind;

end:	do
	:: deferral == OPEN -> close_deferral(false)
	:: calls ? need, argument ->
		if
		:: need == NEED_DEFERRAL ->
			d_step {
				if
				:: deferral == CLOSED -> deferral = OPEN; openings++
				:: else
				fi
			}
		:: need == SYNC ->
#ifndef NO_REWRITING
			buffer = (overtaken -> shadow : buffer);
#endif
			d_step { deferral = (overtaken -> CLOSED : deferral); overtaken = false; shadow = 0; daemon_lands = false }
			close_deferral(true)
		:: need == NEED_LANDING -> close_deferral(false); answer = !overtaken
		:: need == ENGINE_WRITE -> close_deferral(false); store(argument)
		:: need == ENGINE_READ ->
#ifndef NO_LANDING_BEFORE_THE_ENGINE_READS
			close_deferral(false);
#endif
#ifdef NO_READING_FROM_THE_SHADOW
			answer = buffer
#else
			answer = (overtaken -> shadow : buffer)
#endif
		fi;
		replies[need == SYNC] ! answer;
		d_step { answer = 0; need = 0; argument = 0 }
	od
}

init {
	atomic { run sender(); run consumer(); run daemon() }
	timeout;
	assert((overtaken -> shadow : buffer) == acknowledged)
}
