/*
 * Waking a sleeper on a completion channel: cq_fire() in ipc/cq.h, the doorbell in ipc/pages.h,
 * and the daemon's cq_deliver() and on_doorbell(). event_pipe.pml has the way past the daemon.
 *
 * The consumer arms and sleeps, and polls as few entries as it likes. If the CQ holds an entry when
 * it is armed, the consumer either fires it or has the daemon watch it (arm() in the library's
 * arm.c, and the daemon's arming.c). Posters, each in a process of its own, commit an entry, fire
 * the CQ and ring; one of them may be stopped for good at any step.
 *
 * Must hold: the consumer is not left asleep with an entry whose poster has returned from its call.
 * And it gets no more events than the times that it armed.
 */
#define CONSUMER 2

bool armed;
byte fired;		/* with `armed`, the word `notify` */
byte armed_at, delivered;
bool bell[3], rung[3], eventfd[3];
bool listed, watching, ticking;
byte events;
byte entries, polled;

byte must_be_polled, armings, wakings;	/* for the assertions */

inline may_stop() {
	if
	:: me == 0 -> goto stopped
	:: skip
	fi
}

inline commit() {
	d_step { entries++; mine = entries }
}

inline fire() {
	d_step {
		owed = armed && (mine == 0 || armed_at != mine);
		fired = fired + owed; armed = armed && !owed; seen = fired
	}
}

inline ring_if_owed() {
#ifndef NO_RINGING_FOR_A_STALLED_POSTER
	owed = owed || seen != delivered;
#endif
	if
	:: owed ->
		bell[me] = true;
		may_stop();
		d_step { was_rung = rung[me]; rung[me] = true }
		may_stop();
		eventfd[me] = eventfd[me] || !was_rung
	:: else
	fi;
	d_step { owed = false; was_rung = false; seen = 0 }
}

proctype poster(byte me; byte calls) {
	byte mine, seen;
	bool owed, was_rung;

	do
	:: calls == 0 -> break
	:: else ->
#ifndef NO_FENCE_AFTER_COMMIT
		commit();
#endif
		may_stop();
		fire();
#ifdef NO_FENCE_AFTER_COMMIT
		commit();
#endif
		may_stop();
		ring_if_owed();
		d_step { must_be_polled = (mine > must_be_polled -> mine : must_be_polled); calls--; mine = 0 }
	od;
stopped:
	skip
}

inline deliver() {
	due = fired - delivered;
	delivered = delivered + due;
	d_step { events = events + due; wakings = wakings + due; assert(wakings <= armings); due = 0; ringing = false }
}

proctype daemon() {
	byte who, due;
	bool ringing;

end:	do
	:: d_step { ticking -> ticking = false }
#ifndef WATCH_ENDED_AFTER_LOOKING
		watching = false;
#endif
		d_step { ringing = listed; listed = false }
		if
		:: ringing ->
			d_step { watching = true; ticking = true; ringing = armed && polled < entries }
			d_step { fired = fired + (ringing && armed); armed = armed && !ringing }
			deliver()
		:: else ->
#ifdef WATCH_ENDED_AFTER_LOOKING
			watching = false;
#endif
			skip
		fi
	:: atomic {
		if
		:: eventfd[0] -> who = 0
		:: eventfd[1] -> who = 1
		:: eventfd[CONSUMER] -> who = CONSUMER
		fi;
		eventfd[who] = false
	   }
#ifndef DOORBELL_RESET_AFTER_LOOKING
		rung[who] = false;
#endif
		d_step { ringing = bell[who]; bell[who] = false }
		if
		:: ringing -> deliver()
		:: else
		fi;
#ifdef DOORBELL_RESET_AFTER_LOOKING
		rung[who] = false
#endif
	od
}

proctype consumer() {
	byte me = CONSUMER, mine, seen;
	bool holds_an_entry, owed, was_rung;

	do
	::
#ifdef NO_FENCE_AFTER_ARMING
		holds_an_entry = polled < entries;
#endif
		d_step { armed_at = (armed -> armed_at : polled); armed = true; armings++ }
#ifndef NO_FENCE_AFTER_ARMING
		holds_an_entry = polled < entries;
#endif
#ifndef NO_EVENT_FOR_OLD_ENTRIES
		if
		:: holds_an_entry -> fire(); ring_if_owed()
		:: holds_an_entry ->
			listed = true;
			d_step { ticking = ticking || !watching; watching = true }	/* by the doorbell */
		:: else
		fi;
#endif
end:		d_step { events -> events--; holds_an_entry = false }
		if
		:: polled < entries -> polled++
		:: polled = entries
		fi
	od;
stopped:
	skip
}

init {
	atomic { run poster(0, 1); run poster(1, 1); run daemon(); run consumer() }
	timeout;
	assert(polled >= must_be_polled)
}
