/*
 * The CQ ring: ipc/cq_push.h, ipc/rq.h, and the daemon's shortcut/cq_lock.c and
 * engine/completion.c.
 *
 * Two posters and the daemon push receive completions while a consumer polls. The daemon takes the
 * lock whenever it likes and has no step that waits for a poster. A poster that is stopped or killed
 * is one that takes no further step, so every such case is among the runs that are checked.
 *
 * Must hold: no entry or payload is torn; each receive is used once and in order; and the consumer
 * gets exactly the messages whose commit succeeded, in each sender's order.
 */
#define SLOTS 3
#define CAPACITY 2
#define DAEMON 2
#define NOBODY 3

mtype = { EMPTY, FULL, VOID, SKIP };

typedef Slot {
	mtype kind = EMPTY;	/* with `position`, one word */
	byte position;
	byte sender;		/* with `number` and the rest, an entry that is written in two steps */
	byte number;
	byte ordinal;
	byte cursor;
	bool in_ring
};

Slot slots[SLOTS];
byte payload = NOBODY;		/* the byte ring has room for one */
byte tail, tail_cursor, holder = NOBODY;
bool degraded;			/* these four are one word */
byte released, released_cursor, released_by = NOBODY;	/* and so are these */
byte head, head_cursor;
byte taken;			/* of the receive queue */
byte ops[2];

byte void_slot[2] = SLOTS;	/* the daemon's: the slot that each poster lost, and in which call */
byte void_ops[2];

byte committed[3], received[3];	/* for the assertions */

#define SLOT(p) slots[(p) % SLOTS]
#define IS_VOID(p) (void_slot[0] == (p) % SLOTS || void_slot[1] == (p) % SLOTS)

#ifdef RELEASE_OF_ANY_POSITION
#define LET_GO (holder < DAEMON && released_by == holder)
#else
#define LET_GO (holder < DAEMON && released_by == holder && released == tail + 1)
#endif
#define TAIL (LET_GO -> released : tail)
#define CURSOR (LET_GO -> released_cursor : tail_cursor)

#ifdef NO_CAPACITY_CHECK
#define HAS_ROOM true
#else
#define HAS_ROOM (TAIL < head + CAPACITY)
#endif

#ifdef REUSE_BEFORE_THE_LOSER_LEAVES
#define HAS_LEFT(who) true
#else
#define HAS_LEFT(who) (ops[who] != void_ops[who] || ops[who] % 2 == 0)
#endif

inline mark_taken(o) {
#ifdef PLAIN_STORE_OF_TAKEN
	taken = o + 1
#else
	d_step { taken = (taken == o -> o + 1 : taken) }
#endif
}

/* The code first looks whether it still has the lock, but may lose it between that and this. */
inline release() {
#ifdef RELEASE_INTO_THE_TAIL
	d_step { tail = p + 1; tail_cursor = cursor; holder = NOBODY }
#else
	d_step { released = p + 1; released_cursor = cursor; released_by = me }
#endif
}

proctype poster(byte me; byte calls) {
	byte p, cursor, ordinal, position;
	mtype kind;
	bool in_ring;

	do
	:: ops[me] == 2 * calls -> break
	:: else ->
		/* Reading the tail and the head, and then the CAS: a stale read only fails. */
end:		atomic {
			(holder == NOBODY || LET_GO) && HAS_ROOM;
			ops[me]++; p = TAIL; tail_cursor = CURSOR; tail = p; holder = me;
			in_ring = tail_cursor == head_cursor;
#ifndef BYTE_RING_OPEN_WHILE_DEGRADED
			in_ring = in_ring && !degraded;
#endif
			cursor = tail_cursor + in_ring
		}
		if
#ifndef NO_VOID_CHECK
		:: SLOT(p).kind == VOID -> d_step { holder = (holder == me -> NOBODY : holder) }
#else
		:: false
#endif
		:: else ->
			ordinal = taken;
			d_step { payload = (in_ring -> me : payload) }
			d_step { SLOT(p).sender = me; SLOT(p).in_ring = in_ring }
			d_step { SLOT(p).number = committed[me]; SLOT(p).ordinal = ordinal; SLOT(p).cursor = cursor }
			d_step { kind = SLOT(p).kind; position = SLOT(p).position }
			atomic {
				if
#ifndef PLAIN_STORE_TO_COMMIT
				:: SLOT(p).kind != kind || SLOT(p).position != position -> goto leave
#endif
#ifndef NO_VOID_CHECK
				:: kind == VOID -> goto leave
#endif
				:: else -> SLOT(p).kind = FULL; SLOT(p).position = p; committed[me]++
				fi
			}
			mark_taken(ordinal);
			release()
		fi;
leave:		atomic { ops[me]++; p = 0; cursor = 0; ordinal = 0; position = 0; kind = 0; in_ring = 0 }
	od
}

inline reap(who) {
	d_step {
		if
		:: void_slot[who] != SLOTS && HAS_LEFT(who) ->
			slots[void_slot[who]].kind = (void_slot[1 - who] == void_slot[who] -> VOID : SKIP);
			void_slot[who] = SLOTS; void_ops[who] = 0
		:: else
		fi
	}
}

proctype daemon() {
	byte turns, p, cursor, victim, ordinal;

	do
	:: turns == 2 -> break
	:: else ->
		reap(0); reap(1);
		d_step { victim = holder; holder = DAEMON; p = tail; cursor = tail_cursor; turns++ }
		d_step {
			if
			:: victim != NOBODY && released_by == victim && released == p + 1 ->
				p = released; cursor = released_cursor; victim = NOBODY
			:: else
			fi
		}
		if
		:: victim != NOBODY ->
			reap(victim);	/* the model remembers one lost slot for each poster */
			atomic {
				if
				:: SLOT(p).kind == FULL && SLOT(p).position == p -> goto finish
				:: else -> SLOT(p).kind = VOID; SLOT(p).position = p
				fi
			}
			d_step { void_slot[victim] = p % SLOTS; void_ops[victim] = ops[victim] }
			goto next_slot;
finish:			cursor = SLOT(p).cursor;
#ifndef NO_FINISHING_FOR_THE_HOLDER
			ordinal = SLOT(p).ordinal;
			mark_taken(ordinal);
#endif
next_slot:		p++
		:: else
		fi;
		do
		:: IS_VOID(p) && p - head < SLOTS -> d_step { SLOT(p).kind = VOID; SLOT(p).position = p; p++ }
		:: else -> break
		od;
		if
		:: p - head < CAPACITY && !IS_VOID(p) && !committed[DAEMON] ->
			d_step { SLOT(p).sender = DAEMON; SLOT(p).in_ring = false; SLOT(p).number = 0;
				 SLOT(p).ordinal = taken; SLOT(p).cursor = cursor; taken++ }
			d_step { SLOT(p).kind = FULL; SLOT(p).position = p; committed[DAEMON]++; p++ }
		:: skip
		fi;
		d_step { released = 0; released_cursor = 0; released_by = NOBODY }
		d_step {
			tail = p; tail_cursor = cursor; holder = NOBODY;
			degraded = void_slot[0] != SLOTS || void_slot[1] != SLOTS;
			p = 0; cursor = 0; victim = 0; ordinal = 0
		}
	od
}

#define PUSHED (SLOT(head).kind != EMPTY && SLOT(head).position == head)

proctype consumer() {
	byte ordinal;

end:	do
	:: d_step {
		PUSHED ->
		if
		:: SLOT(head).kind == FULL ->
			assert(SLOT(head).number == received[SLOT(head).sender]);
			assert(SLOT(head).ordinal == ordinal);
			assert(!SLOT(head).in_ring || payload == SLOT(head).sender);
			received[SLOT(head).sender]++; ordinal++;
			head_cursor = SLOT(head).cursor
		:: else
		fi;
		head++
	   }
	od
}

init {
	atomic { run poster(0, 1); run poster(1, 3); run daemon(); run consumer() }
	timeout;
	assert(received[0] == committed[0] && received[1] == committed[1] &&
	       received[DAEMON] == committed[DAEMON] && taken == received[0] + received[1] + received[DAEMON])
}
