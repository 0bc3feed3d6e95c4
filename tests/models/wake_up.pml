/*
 * Waking a sleeper on a completion channel: cq_fire() in ipc/cq.h, the doorbell in ipc/pages.h,
 * and the daemon's cq_deliver() and on_doorbell().
 *
 * The consumer arms, polls and sleeps. Posters, each in a process of its own, commit an entry, fire
 * the CQ and ring; one of them may be stopped for good at any step.
 *
 * Must hold: the consumer is not left asleep with an entry whose poster has returned from its call.
 * And it gets no more events than the times that it armed.
 */
bool armed;
byte fired;		/* with `armed`, the word `notify` */
byte delivered;
bool bell[2], rung[2], eventfd[2];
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
		d_step { owed = armed; fired = fired + armed; armed = false; seen = fired }
#ifdef NO_FENCE_AFTER_COMMIT
		commit();
#endif
		may_stop();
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
		d_step { must_be_polled = (mine > must_be_polled -> mine : must_be_polled); calls-- }
	od;
stopped:
	skip
}

proctype daemon() {
	byte who, due;
	bool ringing;

end:	do
	:: atomic { eventfd[0] || eventfd[1] -> if :: eventfd[0] -> who = 0 :: eventfd[1] -> who = 1 fi; eventfd[who] = false }
#ifndef DOORBELL_RESET_AFTER_LOOKING
		rung[who] = false;
#endif
		d_step { ringing = bell[who]; bell[who] = false }
		if
		:: ringing ->
			due = fired - delivered;
			delivered = delivered + due;
			d_step { events = events + due; wakings = wakings + due; assert(wakings <= armings); due = 0 }
		:: else
		fi;
#ifdef DOORBELL_RESET_AFTER_LOOKING
		rung[who] = false
#endif
	od
}

proctype consumer() {
	do
	::
#ifdef NO_FENCE_AFTER_ARMING
		polled = entries;
#endif
		d_step { armed = true; armings++ }
#ifndef NO_FENCE_AFTER_ARMING
		polled = entries;
#endif
end:		d_step { events -> events-- }
	od
}

init {
	atomic { run poster(0, 1); run poster(1, 2); run daemon(); run consumer() }
	timeout;
	assert(polled >= must_be_polled)
}
